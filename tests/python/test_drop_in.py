"""The nixl package between processes: the main conformance cases, and what its callers do."""

import ctypes
import gc
import importlib.metadata
import os
import pickle
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nixl
from nixl import _bindings as raw

SIZE = 1 << 22
TARGET = f"""
import nixl, numpy as np, towline
agent = nixl.nixl_agent("target")
memory = towline.zeros({SIZE})
memory[:] = np.random.default_rng(1).integers(0, 256, {SIZE}, "uint8")
base = memory.ctypes.data
regions = agent.register_memory([(base, {SIZE}, 0, "")], "DRAM")
"""


def until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
    return value


def strided(base, length, stride, count):
    return np.array([[base, length, 0, stride, count]], np.uint64)


class Pair:
    def __init__(self, other):
        other(TARGET)
        self.other, self.agent = (
            other,
            nixl.nixl_agent("initiator", nixl.nixl_agent_config(capture_telemetry=True)),
        )
        self.memory = np.zeros(SIZE, "uint8")
        self.base, self.remote = self.memory.ctypes.data, other("base")
        self.agent.register_memory([(self.base, SIZE, 0, "")], "cpu")
        self.peer = self.agent.add_remote_agent(other("agent.get_agent_metadata()"))

    def prepare(self, length, stride, count):
        sides = ("NIXL_INIT_AGENT", self.base), (self.peer, self.remote)
        return [
            self.agent.prep_xfer_dlist(name, strided(base, length, stride, count), "DRAM")
            for name, base in sides
        ]

    def request(self, op, size=SIZE, offset=0, notif=b""):
        lists = [
            self.agent.get_xfer_descs([(base + offset, size, 0)], "DRAM")
            for base in (self.base, self.remote)
        ]
        return self.agent.initialize_xfer(op, *lists, self.peer, notif)

    def finish(self, handle, notif=b""):
        self.agent.transfer(handle, notif)
        return until(lambda: self.agent.check_xfer_state(handle) == "DONE")

    def endless(self):
        local, remote = self.prepare(SIZE, SIZE, 1)
        zeros = np.zeros(1 << 20, np.int32)
        handle = self.agent.make_prepped_xfer("READ", local, zeros, remote, zeros)
        assert self.agent.transfer(handle) == "PROC"
        return handle


@pytest.fixture
def pair(other):
    made = Pair(other)
    yield made
    del made.agent


def test_vllm_reads_indexed_blocks_and_notifies_once(route, pair):
    local, remote = pair.prepare(1000, 1024, SIZE // 1024)
    rng, theirs = np.random.default_rng(3), pair.other("memory").reshape(-1, 1024)
    here, there = (rng.permutation(SIZE // 1024)[:3000] for _ in range(2))
    handle = pair.agent.make_prepped_xfer("READ", local, here, remote, there, notif_msg=b"id:1")
    pair.finish(handle, b"id:1")
    expected = np.zeros_like(theirs)
    expected[here, :1000] = theirs[there, :1000]
    assert (pair.memory == expected.ravel()).all()
    assert pair.other("agent.get_new_notifs()") == {"initiator": [b"id:1"]}
    telemetry = pair.agent.get_xfer_telemetry(handle)
    assert (telemetry.totalBytes, telemetry.descCount) == (3_000_000, 3000)
    assert 0 < telemetry.postDuration <= telemetry.xferDuration


def test_vllm_prepares_millions_of_blocks(pair):
    rows = np.zeros((2_000_000, 3), np.uint64)
    rows[:, 0], rows[:, 1] = pair.remote + 2 * np.arange(len(rows), dtype=np.uint64), 2
    remote = pair.agent.prep_xfer_dlist(pair.peer, pair.agent.get_xfer_descs(rows, "DRAM"))
    local = pair.agent.prep_xfer_dlist("", strided(pair.base, 2, 2, 1), "DRAM")
    pair.finish(pair.agent.make_prepped_xfer("READ", local, [0], remote, [1_999_999]))
    assert (pair.memory[:2] == pair.other("memory[3_999_998:4_000_000]")).all()


def test_sglang_writes_small_pieces_from_a_pool_of_threads(route, pair):
    pair.memory[:] = np.random.default_rng(4).integers(0, 256, SIZE, "uint8")
    expected = pair.other("memory")

    def write(lane):
        offsets = np.arange(lane * 256, SIZE, 2048, dtype=np.uint64)
        rest = np.full((len(offsets), 2), (200, 0), np.uint64)
        lists = [
            pair.agent.get_xfer_descs(np.column_stack([base + offsets, rest]), "DRAM")
            for base in (pair.base, pair.remote)
        ]
        pair.finish(pair.agent.initialize_xfer("WRITE", *lists, "target", b"%d" % lane))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    expected.reshape(-1, 256)[:, :200] = pair.memory.reshape(-1, 256)[:, :200]
    assert (pair.other("memory") == expected).all()
    assert sorted(pair.other("agent.get_new_notifs()")["initiator"]) == [
        b"%d" % i for i in range(8)
    ]


def test_hicache_replaces_the_raw_agent():
    agent = nixl.nixl_agent("cache", nixl.nixl_agent_config(backends=[]))
    agent.agent = nixl._api.nixlBind.nixlAgent("cache", raw.nixlAgentConfig(True, False))
    agent.create_backend("UCX", {"unknown": "True"})
    memory = np.arange(16, dtype="uint8")
    agent.register_memory([(memory.ctypes.data, 16, 0, "note")], "DRAM")
    lists = [agent.get_xfer_descs([(memory.ctypes.data + at, 8, 0)], "DRAM") for at in (0, 8)]
    assert agent.transfer(agent.initialize_xfer("WRITE", *lists, "cache")) == "DONE"
    assert list(memory) == [*range(8)] * 2
    agent.deregister_memory(agent.get_reg_descs([(memory.ctypes.data, 16, 0, "")], "DRAM"))


def test_lmcache_registers_each_page_and_sends_its_list(route, pair):
    pair.other("agent.deregister_memory(regions)")
    pair.other(
        f"rows = [(base + at, 4096, 0, '') for at in range(0, {SIZE}, 4096)]\n"
        "pages = agent.register_memory(rows, 'cpu')"
    )
    pair.agent.add_remote_agent(pair.other("agent.get_agent_metadata()"))
    theirs = pair.agent.deserialize_descs(pair.other("agent.get_serialized_descs(pages.trim())"))
    ours = pair.agent.get_xfer_descs(
        [(pair.base + at, 4096, 0) for at in range(0, SIZE, 4096)], "cpu"
    )
    pair.finish(pair.agent.initialize_xfer("READ", ours, theirs, pair.peer))
    assert (pair.memory == pair.other("memory")).all()


def test_dynamo_drops_requests_and_finds_the_c_library(route, pair):
    handle = pair.endless()
    pair.agent.release_xfer_handle(handle)
    pair.memory[:] = 7
    pair.finish(pair.request("WRITE"))
    assert (pair.memory == 7).all()
    assert ctypes.CDLL("libnixl_capi.so", os.RTLD_NOLOAD).nixl_capi_is_stub() & 1 == 0


def test_ray_registers_and_loads_for_every_object(route, pair):
    for size in range(1000, 1100):
        pair.other("item = towline.zeros(size); item[:] = size % 256", size=size)
        pair.other("descs = agent.register_memory([(item.ctypes.data, size, 0, '')], 'DRAM')")
        name = pair.agent.add_remote_agent(pair.other("agent.get_agent_metadata()"))
        ours = pair.agent.get_xfer_descs([(pair.base, size, 0)], "DRAM")
        pair.finish(
            pair.agent.initialize_xfer("READ", ours, pair.other("descs.trim()"), name, b"undrained")
        )
        assert (pair.memory[:size] == size % 256).all()
        if size % 2:
            pair.agent.remove_remote_agent(name)
        pair.other("agent.deregister_memory(descs)")


def test_verl_reads_one_block_and_compares_notifications_in_order(route, pair):
    for i in range(200):
        pair.agent.send_notif(pair.peer, b"%d" % i)
    pair.finish(pair.request("READ"))
    assert (pair.memory == pair.other("memory")).all()
    until(lambda: len(pair.other("agent.update_notifs().get('initiator', [])")) == 200)
    assert pair.other("agent.notifs") == {"initiator": [b"%d" % i for i in range(200)]}


def test_a_dead_peer_reads_as_a_disconnect(route, pair):
    handle = pair.endless()
    with pytest.raises(raw.nixlRepostActiveError):
        pair.agent.transfer(handle)
    pair.other.kill()
    with pytest.raises(raw.nixlRemoteDisconnectError, match="NIXL_ERR_REMOTE_DISCONNECT"):
        until(lambda: pair.agent.check_xfer_state(handle) != "PROC")


def test_a_timeout_reads_as_a_disconnect(route, other, monkeypatch):
    monkeypatch.setenv("TOW_TIMEOUT_MS", "300")
    pair = Pair(other)
    other.freeze()
    with pytest.raises(raw.nixlRemoteDisconnectError, match="no progress"):
        pair.finish(pair.request("WRITE"), b"x")


def test_a_deregistered_region_is_not_found(route, pair):
    handle = pair.endless()
    pair.other("agent.deregister_memory(regions)")
    with pytest.raises(raw.nixlNotFoundError, match="NIXL_ERR_NOT_FOUND"):
        until(lambda: pair.agent.check_xfer_state(handle) != "PROC")


def test_a_finaliser_lets_its_request_finish(route, pair):
    pair.memory[:] = 9
    pair.other.freeze()
    assert pair.agent.transfer(pair.request("WRITE", notif=b"whole")) == "PROC"
    gc.collect()
    pair.other.thaw()
    until(lambda: pair.other("agent.check_remote_xfer_done('initiator', b'whole')"))
    assert (pair.other("memory") == 9).all()


def test_a_dropped_agent_first_finishes_its_requests(route, pair):
    pair.memory[:] = 9
    local, remote = pair.prepare(SIZE, SIZE, 1)
    zeros = np.zeros(32, np.int32)
    handle = pair.agent.make_prepped_xfer("WRITE", local, zeros, remote, zeros, bytearray(b"whole"))
    assert pair.agent.transfer(handle) == "PROC"
    raw_agent = weakref.ref(pair.agent.agent)
    pair.agent = handle = local = remote = None
    assert raw_agent() is None
    until(lambda: pair.other("agent.check_remote_xfer_done('initiator', b'whole')"))
    assert (pair.other("memory") == 9).all()


def test_the_listener_serves_and_its_port_is_freed_with_the_agent(pair):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for name in ("first", "second"):
        server = nixl.nixl_agent(name, nixl.nixl_agent_config(True, True, port))
        pair.agent.fetch_remote_metadata(name, "127.0.0.1", port)
        until(lambda name=name: pair.agent.check_remote_metadata(name))
        pair.agent.send_local_metadata("127.0.0.1", port)
        until(lambda server=server: server.check_remote_metadata("initiator"))
        del server


def test_deserialising_runs_no_code(pair, tmp_path):
    class Mischief:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        pair.agent.deserialize_descs(pickle.dumps(Mischief()))
    assert not (tmp_path / "made").exists()
    state = raw.nixlXferDList(raw.DRAM_SEG, [(1, 2, 3)]).__getstate__()
    for size in range(len(state)):
        with pytest.raises((raw.nixlMismatchError, raw.nixlInvalidParamError)):
            raw.nixlXferDList(raw.DRAM_SEG).__setstate__(state[:size])


@pytest.mark.parametrize("first", ["nixl", "nixl_cu12", "nixl_cu13._api", "nixl._utils"])
def test_every_import_name_is_one_package(first):
    code = f"import {first}, nixl, nixl_cu12._bindings as b, nixl_cu13, sys\n"
    code += "assert nixl_cu13.nixl_agent is nixl.nixl_agent and b is nixl._api.nixlBind\n"
    code += "assert nixl.logging.get_logger and 'torch' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_version_checks_pass():
    from packaging.specifiers import SpecifierSet

    assert all(
        importlib.metadata.version("nixl") in SpecifierSet(wanted)
        for wanted in (">=0.7.1,<2", "==1.5.2")
    )
