"""The drop-in against Mooncake's own engine, and in one process with the rest of its package."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from etcd_server import free_ports
from other_process import Other

from mooncake.engine import TransferEngine


def python(site, provider, *args, succeeds=True):
    """Runs with both the drop-in and Mooncake's package installed."""
    env = {**os.environ, "PYTHONPATH": str(site), "TOW_MOONCAKE": provider}
    done = subprocess.run(
        [sys.executable, *args], env=env, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode == 0) == succeeds, done.stderr[-2000:]
    return done.stdout if succeeds else done.stderr


@pytest.mark.parametrize("seed", range(3))
def test_scripted_calls_give_what_mooncake_gives(mooncake_site, seed):
    def trace(provider):
        said = python(
            mooncake_site, provider, Path(__file__).with_name("mooncake_script.py"), str(seed)
        )
        first, *lines = map(json.loads, said.splitlines())
        assert first == [provider == "towline"]
        return lines

    ours, theirs = trace("towline"), trace("mooncake")
    for at, (mine, mooncakes) in enumerate(zip(ours, theirs, strict=False)):
        assert mine == mooncakes, ours[max(at - 5, 0) : at]
    assert len(ours) == len(theirs)
    assert len({line[1] for line in ours if line[0] == "memory"}) > 80
    assert {str(line[-1]) for line in ours} >= {"0", "-1", "-3", "-7", "-102", "TypeError"}


def test_each_method_takes_mooncakes_keywords(mooncake_site):
    code = "from mooncake.engine import TransferEngine as e\n"
    code += "print(*(f.__doc__ for n, f in vars(e).items() if n[0].islower()))"
    signatures = re.findall(
        r"^ ?(\w+)\(self: [^,)]*(.*)\) ->",
        python(mooncake_site, "mooncake", "-c", code),
        re.MULTILINE,
    )
    assert len(signatures) == 30
    for name, text in signatures:
        ours = list(inspect.signature(getattr(TransferEngine, name)).parameters.values())[1:]
        theirs = re.findall(r", (\w+): [^,=]*(=?)", text)
        for mine, (keyword, has_default) in zip(ours, theirs, strict=True):
            assert keyword == mine.name or re.fullmatch(r"arg\d", keyword)
            assert bool(has_default) == (mine.default is not mine.empty)


def test_the_modules_other_classes_stay_mooncakes(mooncake_site):
    code = "import mooncake.engine as e; print(e.SharedSegment, e.__file__)"
    assert re.search(r"SharedSegment'> .*/towline_mooncake/", python(mooncake_site, "", "-c", code))
    said = python("", "", "-c", "from mooncake.engine import SharedSegment", succeeds=False)
    assert "ImportError" in said
    assert "No module named" in python("", "", "-c", "import mooncake.store", succeeds=False)


def test_the_variable_chooses_and_tow_info_says_what_it_has_chosen(mooncake_site):
    tow = [Path(sys.executable).with_name("tow"), "info"]
    assert "mooncake.engine gets Towline's drop-in" in python(mooncake_site, "", *tow)
    assert "mooncake.engine gets Mooncake's own" in python(mooncake_site, " Mooncake", *tow)
    said = python(mooncake_site, "nvidia", "-c", "import mooncake.engine", succeeds=False)
    assert "TOW_MOONCAKE is 'nvidia'" in said


STORE = """
import ctypes, time
from mooncake.engine import TransferEngine
from mooncake.store import MooncakeDistributedStore
engine, store = TransferEngine(), MooncakeDistributedStore()
assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "") == 0
name = f"127.0.0.1:{engine.get_rpc_port()}"
memory = ctypes.create_string_buffer(b"from the engine", 64)
base = ctypes.addressof(memory)
assert engine.register_memory(base, 64) == 0
"""


def test_mooncakes_store_works_beside_the_drop_in_as_sglang_sets_it_up(mooncake_site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(mooncake_site))
    port, metrics = free_ports(2)
    command = [
        mooncake_site / "mooncake/mooncake_master",
        f"--rpc_port={port}",
        f"--metrics_port={metrics}",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as master, Other() as user:
        try:
            user(STORE, master=f"127.0.0.1:{port}")
            assert "towline" in user("__import__('mooncake.engine').engine.__file__")
            settings = "name, 'P2PHANDSHAKE', 1 << 24, 1 << 24, 'tcp', '', master"
            assert user(f"store.setup({settings}, engine.get_engine())") == 0
            assert user("store.register_buffer(base, 64)") == 0
            assert user("engine.transfer_sync_write(name, base, base + 32, 15)") == 0
            assert user("store.put_from('key', base + 32, 15)") == 0
            assert user("store.get('key')") == b"from the engine"
        finally:
            user.kill()
            master.kill()
