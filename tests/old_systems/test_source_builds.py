"""`pip install` of the sources with the oldest toolchain and libraries, and with the fewest."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from environment import MOVE_OVER_UCX, MOVE_WITH_NIXL, Venv

ROOT = Path(__file__).parents[2]
# conda-forge's oldest liburing; a test below checks that nothing later than 2.1 is used.
OLDEST = "ucx=1.12.1 openssl=1.1.1 liburing=2.5 jansson=2.7 expat=2.2.5 tomlplusplus=3.3.0"
OLDEST += " libhwloc=2.4.1 xxhash=0.8.0 libfabric=1.15.2 protobuf-c=1.5.2"


def conda(prefix, *packages):
    script = ROOT / "scripts/conda_tools.sh"
    subprocess.run(["bash", script, prefix, "include", "--no-deps", *packages], check=True)
    return prefix


def venv_with_gcc_8(path, build, name, libraries):
    script = f". scripts/toolchain.sh; use_toolchain {build} 8.5 {name} {libraries} >&2; "
    if "protobuf-c" in libraries:
        script += f". packaging/wheel/protobuf.sh {build} >&2; "
    printed = subprocess.check_output(["bash", "-ec", script + "env -0"], cwd=ROOT, text=True)
    variables = dict(entry.split("=", 1) for entry in printed.split("\0") if entry)
    variables["CMAKE_ARGS"] += " -DTOW_WERROR=ON"
    variables["LD_LIBRARY_PATH"] = f"{build}/{name}-libraries/lib"
    return Venv(path, build / "gcc-8.5/bin/python", **variables)


def on_a_terminal(venv, *command):
    """What a person sees who types the command."""
    child, terminal = pty.fork()
    if child == 0:
        os.execve(venv.path / "bin" / command[0], command, venv.env)
    seen = b""
    with open(terminal, "rb", buffering=0) as screen, pytest.raises(OSError):
        while more := screen.read(65536):
            seen += more
    assert os.waitpid(child, 0)[1] == 0, seen.decode()
    return seen.decode()


def passes(venv, *tests):
    venv.run("pip", "install", "-r", ROOT / "tests/requirements.txt")
    venv.run("pytest", "-q", "-p", "no:cacheprovider", *(f"{ROOT}/tests/python/{t}" for t in tests))


@pytest.fixture(scope="module")
def oldest(tmp_path_factory, build):
    venv = venv_with_gcc_8(tmp_path_factory.mktemp("oldest"), build, "oldest", OLDEST)
    # conda-forge has RHEL 8's libcurl only for an OpenSSL that is older still.
    venv.env["CMAKE_ARGS"] += (
        f" -DCURL_HEADERS={conda(build / 'old-curl', 'libcurl=7.61.1')}/include"
    )
    venv.told = on_a_terminal(venv, "pip", "install", ROOT, ROOT / "compat/nixl")
    return venv


@pytest.fixture(scope="module")
def bare(tmp_path_factory, build):
    venv = venv_with_gcc_8(tmp_path_factory.mktemp("bare"), build, "bare", "openssl=4.0.1")
    url = f"git+file://{ROOT}"
    venv.told = venv.run("pip", "install", "-v", url, f"{url}#subdirectory=compat/nixl")
    return venv


def test_the_oldest_set_has_every_feature_and_passes_on_python_3_10(oldest):
    assert "Left out" not in oldest.run("tow", "info")
    passes(oldest, "test_native.py", "test_key.py", "test_files.py", "test_nixl_settings.py")


def test_it_needs_no_more_than_liburing_2_1_and_glibc_2_28(oldest):
    files = ["lib/tow", "lib/libtowline.so.0", "lib/libnixl_capi.so", "_core.abi3.so"]
    symbols = subprocess.check_output(["nm", "-Du", *files], cwd=oldest.site / "towline", text=True)
    assert max(map(int, re.findall(r"@LIBURING_2\.(\d+)", symbols))) == 1
    assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", symbols))) <= 28


def test_a_ucx_that_is_too_old_is_reported_and_nvidias_serves_instead(oldest):
    assert "CANNOT USE RDMA with this system's UCX 1.12" in oldest.told
    assert "install UCX 1.13" in oldest.python(MOVE_OVER_UCX, succeeds=False)
    oldest.run("pip", "install", "--no-deps", "--no-compile", "nixl-cu13==1.5.2")
    for method in ("messages", "rma"):
        assert "/nixl_cu13.libs/libucp-" in oldest.python(MOVE_OVER_UCX, TOW_UCX_METHOD=method)


def test_each_missing_library_turns_its_feature_off_with_a_reason(bare, tmp_path):
    assert "CANNOT USE RDMA" in bare.told
    info = bare.run("tow", "info")
    lacking = {"ucx": "UCX", "io_uring": "liburing", "etcd": "protobuf-c", "s3": "expat"}
    lacking |= {"checkpoints": "jansson", "versions": "xxHash", "fabric": "libfabric"}
    lacking["azure"] = "expat"
    (tmp_path / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    for feature, library in {**lacking, "nixl.cfg": "toml", "hwloc": "hwloc"}.items():
        assert re.search(rf"\n  {feature}: this build was made without .*{library}", info)
    attempts = {
        "ucx": "towline.Agent('a', routes='ucx')",
        "fabric": "towline.Agent('a', routes='fabric')",
        "io_uring": f"towline.Agent('a').open_file('{sys.executable}')",
        "etcd": "towline.Discovery(towline.Agent('a'), etcd_endpoints='127.0.0.1:1').publish()",
        "s3": "towline.Agent('a').open_object('key')",
        "azure": "towline.Agent('a').configure('azure')",
        "versions": "towline.Agent('a').tensors({'w': bytearray(1)}).publish()",
        "checkpoints": f"towline.Agent('a').checkpoint('{tmp_path}')",
    }
    for feature, code in attempts.items():
        engine = "uring" if feature == "io_uring" else "auto"
        said = bare.python(f"import towline; {code}", succeeds=False, TOW_FILE_ENGINE=engine)
        assert re.search(f"made without .*{lacking[feature]}", said)
    (tmp_path / ".nixl.cfg").touch()
    said = bare.python(MOVE_WITH_NIXL, HOME=str(tmp_path))
    assert ".nixl.cfg is ignored" in said and "moved by Towline" in said


def test_the_rest_works_on_openssl_4(bare):
    passes(bare, "test_native.py", "test_key.py", "test_files.py")


def test_the_wheels_ucx_loads_on_rdma_core_28(tmp_path, build, python_3_10):
    old = conda(build / "old-rdma-core", "rdma-core=28.9")
    venv = Venv(tmp_path, python_3_10, LD_LIBRARY_PATH=f"{old}/lib")
    venv.run("pip", "install", "--no-index", *(build / "packages").glob("*.whl"))
    files = venv.python(MOVE_OVER_UCX.replace("/libuc", "/lib"))
    assert all(f"{old}/lib/lib{name}.so" in files for name in ("ibverbs", "mlx5", "efa"))
    assert all(f"/libuct_{name}.towline" in files for name in ("ib", "ib_mlx5", "ib_efa"))
