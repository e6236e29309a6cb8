"""The wheels of `make dist` in a fresh Python 3.10, alone and among NVIDIA's packages."""

import re
import subprocess
import sys
import zipfile

import pytest
from environment import MOVE_OVER_UCX, MOVE_WITH_NIXL, Venv

NVIDIAS = "nixl-cu13==1.5.2"


@pytest.fixture(scope="module")
def wheels(build):
    return sorted((build / "packages").glob("*.whl"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory, python_3_10, wheels):
    venv = Venv(tmp_path_factory.mktemp("with [odd] name"), python_3_10)
    assert venv.run("python", "--version").startswith("Python 3.10.")
    venv.run("pip", "install", "--no-index", *wheels)
    return venv


def test_the_wheel_is_small_and_has_the_licences_of_what_it_carries(wheels):
    ours, drop_in = wheels
    assert re.fullmatch(r"towline-.*-cp310-abi3-manylinux_2_28_\w+\.whl", ours.name)
    assert ours.stat().st_size < 20_000_000
    with zipfile.ZipFile(ours) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    assert {"towline/lib/libnixl_capi.so", "towline/lib/libtowline.so.0"} <= files.keys()
    for module in ("ib", "ib_mlx5", "ib_efa", "cuda"):
        assert f"towline/lib/ucx/libuct_{module}.towline.so.0" in files
    grafted = sorted(re.findall(r"towline\.libs/lib(\w+)", " ".join(files)))
    assert grafted == ["crypto", "jansson", "protobuf", "ssl", "uring"]
    licensed = set(re.findall(r"licenses/([^/ ]+)/", " ".join(files)))
    assert licensed >= {"ucx", "openssl", "jansson", "liburing", "tomlplusplus", "aws-c-common"}
    assert "protobuf-c" in licensed
    # A library would read settings from the folder that it was installed in, whoever owns that.
    built_in = re.compile(rb"(gcc-[\d.]+|wheel-libraries)/(ssl|etc)")
    assert not [name for name, data in files.items() if built_in.search(data)]
    with zipfile.ZipFile(drop_in) as archive:
        assert all(name.lstrip("_").startswith("towline_nixl") for name in archive.namelist())


def test_one_command_gives_towline_nixl_and_tow(installed):
    assert installed.python(MOVE_WITH_NIXL) == "moved by Towline\n"
    info = installed.run("tow", "info")
    assert re.search(r"ring +on", info) and "Left out" not in info
    assert "import nixl gets Towline's drop-in" in info
    assert "GB/s" in installed.run("tow", "bench", "--route", "ring", "--samples", "1")


def test_mooncakes_engine_is_replaced_only_by_a_wheel_of_its_own(installed, build):
    assert "No module named" in installed.python("import mooncake.engine", succeeds=False)
    (wheel,) = (build / "packages/mooncake").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert all(name.lstrip("_").startswith("towline_mooncake") for name in archive.namelist())
    installed.run("pip", "install", "--no-index", wheel)
    start = "TransferEngine().initialize('127.0.0.1', 'P2PHANDSHAKE', 'tcp', '')"
    assert installed.python(f"from mooncake.engine import *; print({start})") == "0\n"


def test_ucx_is_the_wheels_own_unless_another_is_named(installed, build):
    files = installed.python(MOVE_OVER_UCX)
    assert all(file.startswith(f"{installed.site}/towline/lib/") for file in files.splitlines())
    assert all(f"/libuct_{name}.towline" in files for name in ("ib", "ib_mlx5", "ib_efa"))
    named = installed.python(MOVE_OVER_UCX, TOW_UCX_LIB=str(build / "ucx-tools"))
    assert "ucx-tools/lib/libucp.so" in named and ".towline." not in named


def test_a_ucx_that_is_loaded_globally_takes_none_of_our_calls(installed):
    """torch loads one so when it was built with MPI."""
    first = "import ctypes; ctypes.CDLL('libucp.so.0', ctypes.RTLD_GLOBAL)\n"
    files = installed.python(first + MOVE_OVER_UCX)
    assert "/libucp.so.0" in files and "/libuct_ib.towline" in files


def test_a_misspelt_provider_is_named(installed):
    fault = "TOW_NIXL is 'nvida'"
    assert fault in installed.python("import nixl", succeeds=False, TOW_NIXL="nvida")
    assert fault in installed.run("tow", "info", TOW_NIXL="nvida")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_switch_holds_whatever_nvidias_packages_do(tmp_path, python_3_10, wheels, installer):
    venv = Venv(tmp_path, python_3_10)

    def manage(verb, *args):
        if installer == "pip":
            return venv.run("pip", verb, *args, *["--yes"] * (verb == "uninstall"))
        command = [sys.executable, "-m", "uv", "pip", verb, "--quiet", "--python", tmp_path, *args]
        return subprocess.check_output(command, text=True)

    def assert_switched():
        assert venv.python(MOVE_WITH_NIXL) == "moved by Towline\n"
        same = "import nixl, nixl_cu12._api as a, nixl_cu13 as b; assert a is b._api is nixl._api"
        version = "from importlib.metadata import version; print(version('nixl'))"
        assert venv.python(f"{same}; {version}") == "1.5.2+towline\n"

    manage("install", "--no-deps", "nixl==1.4.1")
    manage("install", "--no-index", *wheels)
    assert_switched()
    manage("install", "--no-deps", "--no-compile", "nixl==1.5.2", NVIDIAS, "numpy")
    assert_switched()
    assert "nixl==1.5.2\n" in manage("freeze")

    where = "import importlib.util as u; print(*(u.find_spec(n).origin for n in %r))"
    assert venv.python(where % ["nixl_ep", "nixl_ep_cu13"]).split() == [
        f"{venv.site}/{name}/__init__.py" for name in ("nixl_ep", "nixl_ep_cu13")
    ]
    ours_too = "import towline; ours = towline.Agent('t', routes='auto,ucx')\n"
    assert "moved by NVIDIA" in venv.python(ours_too + MOVE_WITH_NIXL, TOW_NIXL=" NVIDIA")
    assert "import nixl gets NVIDIA's NIXL" in venv.run("tow", "info", TOW_NIXL="nvidia")

    manage("uninstall", "towline-nixl")
    assert "moved by NVIDIA" in venv.python(MOVE_WITH_NIXL)
    manage("install", "--no-index", *wheels)
    manage("uninstall", "nixl", "nixl-cu13")
    assert_switched()
