"""The C++ libraries beside NVIDIA's, and under programs that NVIDIA built."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from etcd_server import Cluster

PUBLIC = re.compile(
    r"(nixlAgent|nixlSerDes|nixl(Basic|Blob|Remote)Desc|nixlEnumStrings)::"
    r"|(vtable for |typeinfo for |bool operator==<|nixlDescList<)+"
    r"nixl(Basic|Blob|Remote|Stride)Desc>"
    r"|operator[=!]=\(nixl|nixl_null_agent|default_metadata_label|nixl_exit_on_failure"
)


@pytest.fixture(scope="module")
def ours(build):
    return build / "towline/nixl/lib64"


@pytest.fixture(scope="module")
def theirs(nixl_library):
    return nixl_library.parent


def run(*command, libraries, **more):
    env = {**os.environ, "LD_LIBRARY_PATH": str(libraries), "UCX_TLS": "tcp,self", **more}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def assert_same(mine, nixls):
    for at, (one, other) in enumerate(zip(mine, nixls, strict=False)):
        assert one == other, mine[max(at - 8, 0) : at]
    assert len(mine) == len(nixls)


@pytest.mark.parametrize("name", ["nixl", "nixl_build", "serdes", "nixl_test_utils"])
def test_each_public_symbol_of_nixls_is_in_the_same_library_with_no_version(ours, theirs, name):
    def public(folder):
        command = ["nm", "-DC", "--defined-only", folder / f"lib{name}.so"]
        rows = subprocess.check_output(command, text=True).splitlines()
        return {row[19:] for row in rows if PUBLIC.match(row[19:])}

    wanted = {symbol for symbol in public(theirs) if "telemetryEventTypeStr" not in symbol}
    assert wanted and wanted - public(ours) == set()


@pytest.mark.parametrize("seed", range(4))
def test_seeded_calls_give_what_nixl_gives(build, ours, theirs, tmp_path, seed):
    def trace(libraries):
        program, file = build / "tests/nixl/cxx/nixl_cxx_script", tmp_path / libraries.name
        said = run(program, str(seed), file, libraries=libraries)
        first, *lines = re.findall(r"^> (.*)", said, re.MULTILINE)
        assert first == f"{libraries}/libnixl.so"
        return lines

    lines = trace(ours)
    assert_same(lines, trace(theirs))
    assert lines.count("transfer NIXL_SUCCESS") > 100 and "backend 0 1" in lines
    failures = set(re.findall(r" NIXL_ERR_(\w+)", "\n".join(lines)))
    assert failures >= {"NOT_POSTED", "INVALID_PARAM", "BACKEND", "NOT_FOUND", "MISMATCH"}


def test_nvidias_c_library_gives_the_same_on_top_of_ours(ours, theirs, nixl_library, tmp_path):
    """It was compiled with the real headers of 1.5.2, so this checks the layouts."""

    def trace(library, libraries):
        script = Path(__file__).parent.parent / "capi_script.py"
        said = run(sys.executable, script, library, "5", libraries=libraries)
        return [line for line in said.splitlines() if line.startswith("[")]

    alone = shutil.copy(nixl_library, tmp_path)
    assert f"{ours}/libnixl.so" in run("ldd", alone, libraries=ours)
    lines = trace(alone, ours)
    assert_same(lines, trace(nixl_library, theirs))
    assert sum(line.startswith('["transfer", 0') for line in lines) > 50


def example(name, theirs, ours, tmp_path):
    """The wheel's file, which it ships without the right to execute."""
    program = tmp_path / name
    shutil.copyfile(theirs.parent / "nixl_cu13.scripts" / name, program)
    program.chmod(0o755)
    loaded = re.findall(r"lib(?:nixl|serdes)\w*\.so => (\S+)", run("ldd", program, libraries=ours))
    assert len(loaded) == 5 and {Path(path).parent for path in loaded} == {ours}
    return program


def test_the_wheels_example_runs(ours, theirs, tmp_path):
    said = run(example("nixl_example", theirs, ours, tmp_path), libraries=ours)
    assert "Transfer verified\nTest done\n" in said


def test_the_wheels_etcd_example_runs(ours, theirs, tmp_path):
    program = example("nixl_etcd_example", theirs, ours, tmp_path)
    with Cluster(tmp_path) as etcd:
        said = run(program, libraries=ours, NIXL_ETCD_ENDPOINTS=etcd.members[0].url)
    assert "Transfer verified" in said and "Example completed" in said


def test_a_failed_check_of_an_example_ends_it_with_the_cause(ours, theirs, tmp_path):
    with pytest.raises(AssertionError, match=r"Agent001: .*: NIXL_ERR_NOT_FOUND"):
        run(example("nixl_example", theirs, ours, tmp_path), "NONE", libraries=ours)
