"""The installed library, the .deb and the ABI."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(Towline 0.1 REQUIRED)
add_executable(program {ROOT}/examples/two_processes.c)
target_link_libraries(program Towline::towline)
add_executable(old old.c)
target_link_libraries(old Towline::nixl_capi)
"""


def run(*command, **env):
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(params=["cmake --install", "deb"])
def prefix(request, build, tmp_path):
    if request.param == "deb":
        run("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path)
        package = next(tmp_path.glob("towline_*.deb"))
        assert "libssl" in run("dpkg-deb", "--field", package, "Depends")
        run("dpkg-deb", "-x", package, tmp_path)
    else:
        run("cmake", "--install", build, "--prefix", tmp_path / "usr")
    return (tmp_path / "usr").rename(tmp_path / "moved")


def test_a_program_builds_with_pkg_config_and_with_cmake_and_runs(prefix, tmp_path):
    libraries = next(prefix.rglob("libtowline.so")).parent
    flags = run(
        "pkg-config", "--cflags", "--libs", "towline", PKG_CONFIG_PATH=libraries / "pkgconfig"
    )
    run("cc", ROOT / "examples/two_processes.c", "-o", tmp_path / "program", *flags.split())
    assert "over map" in run(tmp_path / "program", LD_LIBRARY_PATH=libraries)

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "old.c").write_text(
        "#include <nixl_capi.h>\n"
        'int main(void) { nixl_capi_agent_t a; return nixl_capi_create_agent("a", &a); }\n'
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "made", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "made")
    assert "over map" in run(tmp_path / "made/program")
    run(tmp_path / "made/old")
    assert "ring" in run(prefix / "bin/tow", "info")


def test_a_program_of_cxx_17_builds_with_the_root_of_nixls_api_and_runs(prefix, tmp_path):
    root = next(prefix.rglob("towline/nixl"))
    flags = run(
        "pkg-config", "--cflags", "--libs", "nixl", PKG_CONFIG_PATH=root / "lib64/pkgconfig"
    )
    (tmp_path / "user.cpp").write_text(
        "#include <nixl.h>\n#include <utils/serdes/serdes.h>\n#include <utils/common/nixl_time.h>\n"
        'int main() { nixlBackendH *b; return nixlAgent("a", {}).createBackend("UCX", {}, b); }\n'
    )
    strict = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run("c++", *strict, tmp_path / "user.cpp", "-o", tmp_path / "user", *flags.split())
    run(tmp_path / "user", LD_LIBRARY_PATH=root / "lib" / f"{os.uname().machine}-linux-gnu")


def test_the_abi_is_that_of_the_baseline(build):
    baseline = (ROOT / "tests/abi/libtowline.abi").read_text()
    assert "<var-decl name='merged_blocks'" in baseline and "tow_region" not in baseline
    run("bash", ROOT / "scripts/abi.sh", "check", build)


@pytest.mark.parametrize(
    ("library", "now", "before"),
    [
        ("libtowline", "name='TOW_ERR_FENCED' value='-18'", "name='TOW_ERR_FENCED' value='-19'"),
        ("libnixl_capi", "nixl_capi_is_stub", "nixl_capi_is_gone"),
    ],
)
def test_the_abi_check_finds_a_break(build, tmp_path, library, now, before):
    baseline = Path(shutil.copytree(ROOT / "tests/abi", tmp_path / "abi")) / f"{library}.abi"
    baseline.write_text(baseline.read_text().replace(now, before))
    command = ["bash", ROOT / "scripts/abi.sh", "check", build, baseline.parent]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and before.removeprefix("name='")[:14] in done.stdout
