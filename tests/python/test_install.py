"""Installing both packages outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MOVE_WITH_NIXL = """
import nixl, numpy as np
a, b = nixl.nixl_agent("a"), nixl.nixl_agent("b")
ours, theirs = np.zeros(1 << 20), np.arange(float(1 << 20))
lists = [agent.register_memory([(array.ctypes.data, array.nbytes, 0, "")], "DRAM").trim()
         for agent, array in ((a, ours), (b, theirs))]
handle = a.initialize_xfer("READ", *lists, a.add_remote_agent(b.get_agent_metadata()))
a.transfer(handle)
while a.check_xfer_state(handle) != "DONE":
    pass
print("equal" if (ours == theirs).all() else "different")
"""
MOVE_QUIETLY = """
import towline
a, b = towline.Agent("a"), towline.Agent("b")
ours, theirs = bytearray(5), b.register(bytearray(b"hello"))
a.read(ours, a.attach(theirs.pages().share())).wait()
assert ours == b"hello"
"""


class Venv:
    def __init__(self, path):
        self.path = path
        subprocess.run([sys.executable, "-m", "venv", path], check=True)

    def run(self, program, *args):
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        result = subprocess.run(
            [self.path / "bin" / program, *args],
            cwd=self.path,
            env=env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path)


def wheel(build, name):
    return next((build / "dist").glob(f"{name}-*.whl"))


@pytest.mark.parametrize("source", ["wheels", "git"])
def test_both_packages_move_data(venv, build, source):
    url = f"git+file://{ROOT}"
    wheels = [wheel(build, "towline"), f"{wheel(build, 'nixl')}[cu12]"]
    venv.run(
        "pip",
        "install",
        *(wheels if source == "wheels" else [url, f"{url}#subdirectory=compat/nixl"]),
    )
    assert "49152 values came over map" in venv.run("python", ROOT / "examples/pages.py")
    assert venv.run("python", "-c", MOVE_WITH_NIXL).splitlines()[-1] == "equal"
    assert "ring" in venv.run("tow", "info")


def test_the_wheel_is_abi3_and_holds_the_libraries(build):
    path = wheel(build, "towline")
    assert "-cp311-abi3-" in path.name
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    assert {
        "towline/lib/libnixl_capi.so",
        "towline/lib/libtowline.so.0",
        "towline/py.typed",
    } <= names
    assert all(name.startswith("towline") for name in names)


def test_towline_lives_beside_nvidias_wheel_and_a_clash_is_reported(venv, build):
    venv.run("pip", "install", "--no-deps", wheel(build, "towline"))
    assert venv.run("python", "-c", MOVE_QUIETLY) == ""
    venv.run("pip", "install", "--no-deps", "-r", ROOT / "tests/requirements-nixl.txt")
    both = f"import towline; ours = towline.Agent('t')\n{MOVE_WITH_NIXL}"
    # NVIDIA's wheel can crash as the interpreter exits, with or without Towline.
    both += "print(nixl._bindings.__file__, flush=True); import os; os._exit(0)"
    *_, verdict, origin = [
        line for line in venv.run("python", "-c", both).splitlines() if " " not in line
    ]
    assert verdict == "equal" and origin.endswith(".so")
    venv.run("pip", "install", "--no-deps", wheel(build, "nixl"))
    assert "pip uninstall nixl nixl-cu13" in venv.run("python", "-c", "import nixl")
