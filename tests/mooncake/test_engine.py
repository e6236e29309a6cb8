"""The drop-in where Mooncake's engine cannot serve as the oracle. The target is another process."""

import ctypes
import mmap
import os
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from etcd_server import free_ports
from other_process import Other
from test_gpu import TENSORS
from two_hosts import entering

from mooncake.engine import TransferEngine, TransferNotify, Write

SIZE = 1 << 20
START = """
import ctypes, mmap, os
from mooncake.engine import *
engine, kept = TransferEngine(), []
assert engine.initialize(host, "P2PHANDSHAKE", "rdma", devices) == 0
name = f"{host}:{engine.get_rpc_port()}"
def region(data):
    kept.append(ctypes.create_string_buffer(data, len(data)))
    assert engine.register_memory(ctypes.addressof(kept[-1]), len(data)) == 0
    return ctypes.addressof(kept[-1])
"""


def start(process, host="127.0.0.1", devices=""):
    process(START, host=host, devices=devices)
    return process("name")


@pytest.fixture
def pair(tmp_path):
    """Two processes with an engine each. The first has the name of the second as `target`."""
    with (tmp_path / "log").open("w") as log, Other(stderr=log) as user, Other() as owner:
        start(user)
        user("", target=start(owner))
        user.log = (tmp_path / "log").read_text
        yield user, owner


@pytest.fixture(params=["auto", "ring", "cma", "tcp"])
def route(request, monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", request.param)


def test_regions_come_and_go_at_any_time(route, pair):
    user, owner = pair
    here = user("here = region(bytes(size))", size=SIZE) or user("here")
    for allocate in ("region(bytes(size))", "engine.allocate_managed_buffer(size)"):
        there = owner(allocate, size=SIZE)
        owner("ctypes.memset(there, 7, size)", there=there)
        assert user("engine.transfer_sync_read(target, here, there, size)", there=there) == 0
        assert user("ctypes.string_at(here, size)", here=here) == b"\7" * SIZE
    assert owner("engine.free_managed_buffer(there, size)") == 0
    assert user("engine.transfer_sync_write(target, here, there, size)") == -1

    there = owner("region(bytes(size))")
    for turn in range(1, 4):  # the same addresses each time, as new regions
        user("ctypes.memset(here, turn, size)", turn=turn, there=there)
        batch = "engine.batch_transfer_async_write(target, [here], [there], [size])"
        assert user(f"engine.get_batch_transfer_status([{batch}])") == 0
        assert owner("kept[-1].raw", there=there) == bytes([turn]) * SIZE
        assert owner("engine.unregister_memory(there), engine.register_memory(there, size)") == (
            0,
            0,
        )
    assert owner("engine.unregister_memory(there)") == 0
    assert user("engine.transfer_sync_write(target, here, there, size)") == -1


def test_a_bad_range_on_either_side_fails_its_batch_before_a_byte_moves(pair):
    user, owner = pair
    here, there = user("region(b'u' * 64)"), owner("region(b'o' * 64)")
    user("", here=here, there=there)
    bad = [(here + 1, there, 64), (here, there + 1, 64), (8, there, 1), (here, 8, 1)]
    bad += [(here, there, 2**64 - 1), (here + 8, there + 8, 2**64 - 4)]
    for local, remote, length in bad:
        for verb in ("read", "write"):
            lists = f"[here, {local}], [there, {remote}], [8, {length}]"
            assert user(f"engine.batch_transfer_sync_{verb}(target, {lists})") == -1
    assert (user("kept[0].raw"), owner("kept[0].raw")) == (b"u" * 64, b"o" * 64)
    assert (
        f"range 1: 64 bytes at {here + 1:#x} lie in no region that is registered here" in user.log()
    )
    assert f"range 1: 64 bytes at {there + 1:#x} lie in no region of the target's" in user.log()


def test_a_target_that_dies_fails_and_one_that_takes_its_port_serves(monkeypatch):
    with Other() as user:
        start(user)
        user("here = region(bytes(8))")
        port = str(*free_ports(1))
        monkeypatch.setenv("MC_MIN_RPC_PORT", port)
        monkeypatch.setenv("MC_MAX_RPC_PORT", port)
        read = "engine.transfer_sync_read(target, here, there, 8)"
        for life in range(4):
            with Other() as owner:
                user("", target=start(owner))
                assert user("target") == f"127.0.0.1:{port}"
                # At the same address in each life, so that the old metadata seems to fit.
                owner("mapped = ctypes.CDLL(None).mmap; mapped.restype = ctypes.c_void_p")
                there = owner("mapped(ctypes.c_void_p(1 << 40), 4096, 3, 0x32, -1, 0)")
                owner("ctypes.memset(there, life, 8)", there=there, life=life)
                assert owner("engine.register_memory(there, 8)") == 0
                assert user(read, there=there) == 0
                assert user("kept[0].raw, engine.send_probe(target)") == (bytes([life]) * 8, 0)
                owner.kill()
            if life % 2:
                assert user(f"{read}, engine.send_probe(target)") == (-1, -102)


def test_a_frozen_target_fails_at_the_timeout_and_serves_once_it_thaws(monkeypatch, request):
    monkeypatch.setenv("TOW_ROUTES", "tcp")
    monkeypatch.setenv("TOW_TIMEOUT_MS", "1000")
    monkeypatch.setenv("TOW_DISCOVERY_TIMEOUT", "1000")
    user, owner = request.getfixturevalue("pair")
    read = "engine.transfer_sync_read(target, here, there, 4)"
    assert user(read, here=user("region(bytes(4))"), there=owner("region(b'data')")) == 0
    owner.freeze()
    assert user(f"{read}, {read}") == (-1, -1)
    assert "no progress" in user.log() and "cannot fetch" in user.log()
    owner.thaw()
    assert user(read) == 0


@pytest.mark.parametrize("devices", ["", "mlx5_8, mlx5_9"])
def test_engines_on_two_hosts_that_call_themselves_the_same_stay_apart(devices):
    far = entering(os.environ["TOWLINE_TEST_NETNS"])
    near = far[: far.index("nsenter")]
    with Other(prefix=near) as user, Other(prefix=near) as one, Other(prefix=far) as two:
        start(user, "localhost", devices)
        user("here = region(bytes(size))", size=SIZE)
        reads = []
        for owner, host in ((one, "[::1]"), (two, "10.203.0.2")):
            data = os.urandom(SIZE)
            target = start(owner, "localhost", devices).replace("localhost", host)
            reads.append((target, owner("region(data)", data=data), data))
        for target, there, data in reads * 2:
            read = "engine.transfer_sync_read(target, here, there, size)"
            assert user(read, target=target, there=there) == 0
            assert user("kept[0].raw") == data


@pytest.mark.parametrize("routes", ["auto", "tcp"])
def test_gpu_memory_is_found_by_its_address_and_mixes_with_host_memory(
    routes, build, monkeypatch, request
):
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda13/libcuda.so.1"))
    monkeypatch.setenv("TOW_ROUTES", routes)
    user, owner = request.getfixturevalue("pair")
    for side, gpu, host in ((user, b"abcd", b"efgh"), (owner, b"....", b"....")):
        side(TENSORS)
        side(
            "gpu, host = Tensor(on_gpu), ctypes.create_string_buffer(on_host, 4)",
            on_gpu=gpu,
            on_host=host,
        )
        side("g, h = gpu.data_ptr(), ctypes.addressof(host)")
        assert side("engine.batch_register_memory([h, g], [4, 4])") == 0
    user("G, H = theirs", theirs=owner("g, h"))
    lists = "[g, h, g + 2, h + 2], [G, G + 2, H, H + 2], [2] * 4"
    assert (
        user(f"engine.batch_transfer_sync(target, {lists}, Write, TransferNotify('n', 'm'))") == 0
    )
    assert owner("gpu.bytes(), host.raw, len(engine.get_notifies())") == (b"abef", b"cdgh", 1)
    user("engine.transfer_read_on_cuda(target, g, H, 4)")
    user("engine.batch_transfer_write_on_cuda(target, [g], [G], [4], stream_ptr=0)")
    assert owner("gpu.bytes()") == b"cdgh"
    with pytest.raises(AssertionError, match="RuntimeError"):
        user("engine.transfer_write_on_cuda(target, g, G, 5)")
    assert user(
        "engine.write_bytes_to_buffer(g, b'x', 1), engine.batch_unregister_memory([g, h])"
    ) == (-1, 0)


@pytest.fixture
def engine():
    made = TransferEngine()
    assert made.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
    return made


def test_ten_threads_write_to_regions_that_were_only_just_registered(engine):
    target = TransferEngine()
    assert target.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
    name = f"127.0.0.1:{target.get_rpc_port()}"

    def hand_over(number):
        data = os.urandom(5000)
        here, there = (one.allocate_managed_buffer(5000) for one in (engine, target))
        engine.write_bytes_to_buffer(here, data, 5000)
        code = engine.transfer_sync(
            name, here, there, 5000, Write, TransferNotify(str(number), data)
        )
        arrived = target.read_bytes_from_buffer(there, 5000) == data
        return (
            code,
            arrived,
            engine.free_managed_buffer(here, 0),
            target.free_managed_buffer(there, 0),
        )

    with ThreadPoolExecutor(10) as pool:
        assert set(pool.map(hand_over, range(300))) == {(0, True, 0, 0)}
    assert sorted(int(one.name) for one in target.get_notifies()) == list(range(300))


def test_what_would_crash_mooncake_is_refused(engine):
    buffer, read_only = engine.allocate_managed_buffer(8), mmap.mmap(-1, 4096)
    address = ctypes.addressof(ctypes.c_char.from_buffer(read_only))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), 4096, mmap.PROT_READ) == 0
    assert engine.register_memory(address, 4096) == 0
    refused = [
        engine.register_memory(4096, 4096),
        engine.batch_register_memory([address + 4096], []),
        engine.write_bytes_to_buffer(address, b"x", 1),
        engine.write_bytes_to_buffer(buffer, b"too long!", 9),
        engine.write_bytes_to_buffer(buffer, b"short", 8),
        engine.transfer_check_status(12345),
        engine.get_batch_transfer_status([0]),
        TransferEngine().register_memory(address, 1),
        TransferEngine().transfer_sync_write("127.0.0.1:1", 1, 1, 1),
    ]
    assert refused == [-1] * len(refused)
    assert (engine.free_managed_buffer(address, 8), engine.unregister_memory(buffer)) == (-3, -3)
    with pytest.raises(ValueError, match="no registered region"):
        engine.read_bytes_from_buffer(buffer, 2**62)
    with pytest.raises(NotImplementedError, match="TOW_MOONCAKE=mooncake"):
        engine.get_engine_ptr()


@pytest.mark.parametrize(
    ("variables", "server", "cause"),
    [
        ({}, "redis://:hunter2@127.0.0.1", "give P2PHANDSHAKE"),
        ({"MC_TRANSFER_TIMEOUT": "soon"}, "P2PHANDSHAKE", "MC_TRANSFER_TIMEOUT"),
        ({"MC_MIN_RPC_PORT": "17001"}, "P2PHANDSHAKE", "above MC_MAX_RPC_PORT"),
        (
            {"MC_MIN_RPC_PORT": " 14999", "MC_MAX_RPC_PORT": "14999\r"},
            "P2PHANDSHAKE",
            "no port from 14999",
        ),
    ],
)
def test_an_engine_that_cannot_start_says_why(tmp_path, monkeypatch, variables, server, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with (
        socket.create_server(("127.0.0.1", 14999)),
        (tmp_path / "log").open("w") as log,
        Other(stderr=log) as user,
    ):
        user("from mooncake.engine import *")
        assert user("TransferEngine().initialize('h', server, 'tcp', '')", server=server) == -1
    said = (tmp_path / "log").read_text()
    assert cause in said and "hunter2" not in said


def test_mc_force_tcp_keeps_the_rdma_routes_off(tmp_path, monkeypatch):
    monkeypatch.setenv("TOW_LOG", "info")
    monkeypatch.setenv("MC_FORCE_TCP", "1")
    with (tmp_path / "log").open("w") as log, Other(stderr=log) as user:
        start(user)
    assert re.search(r"self,map,ring,cma,tcp,", (tmp_path / "log").read_text())


def test_a_batch_that_is_collected_late_never_reaches_a_later_region(route, pair):
    user, owner = pair
    there = owner("region(b'old')")
    write = "engine.transfer_submit_write(target, here, there, 3)"
    user("", here=user("region(b'abc')"), there=there)
    assert user(f"engine.get_batch_transfer_status([{write}])") == 0
    assert owner("engine.unregister_memory(there)", there=there) == 0
    batch = user(write)
    assert owner("ctypes.memmove(there, b'new', 3) and engine.register_memory(there, 3)") == 0
    assert user("[engine.transfer_check_status(batch) for _ in 'ab']", batch=batch) == [-1, -1]
    assert owner("kept[0].raw") == b"new"


def test_a_transfer_does_not_start_again_from_a_later_local_region(monkeypatch, request):
    monkeypatch.setenv("TOW_ROUTES", "tcp")
    user, owner = request.getfixturevalue("pair")
    write = "engine.transfer_sync_write(target, here, there, 3)"
    assert user(write, here=user("region(b'111')"), there=owner("region(bytes(3))")) == 0
    owner.freeze()
    user("from concurrent.futures import *")
    user(f"running = ThreadPoolExecutor().submit(lambda: {write})")
    unread = ["ss", "--no-header", "--tcp", "--processes", "state", "established"]
    waiting = re.compile(rf"^[1-9].*pid={owner.process.pid},", re.MULTILINE)
    deadline = time.monotonic() + 20
    while not waiting.search(subprocess.check_output(unread, text=True)):
        assert time.monotonic() < deadline
    assert user("engine.unregister_memory(here)") == 0
    assert user("ctypes.memmove(here, b'222', 3) and engine.register_memory(here, 3)") == 0
    owner.thaw()
    assert (user("running.result()"), owner("kept[0].raw")) == (-1, b"111")


def test_memory_that_was_read_only_can_be_written_once_it_is_registered_anew(pair):
    user, owner = pair
    owner("page = mmap.mmap(-1, 4096); there = ctypes.addressof(ctypes.c_char.from_buffer(page))")
    user("", here=user("region(b'abc')"), there=owner("there"))
    for rights, code in ((mmap.PROT_READ, -1), (mmap.PROT_READ | mmap.PROT_WRITE, 0)):
        owner("ctypes.CDLL(None).mprotect(ctypes.c_void_p(there), 4096, rights)", rights=rights)
        assert owner("engine.register_memory(there, 4096)") == 0
        assert user("engine.transfer_sync_write(target, here, there, 3)") == code
        assert owner("engine.unregister_memory(there)") == 0


def test_a_forked_child_is_refused_until_it_starts_an_engine_of_its_own(pair):
    user, _ = pair
    user(
        """if not (child := os.fork()):
            codes = [engine.send_probe(target), engine.initialize(host, "P2PHANDSHAKE", "tcp", "")]
            os._exit([*codes, engine.send_probe(target)] != [-1, 0, 0])"""
    )
    assert user("os.waitpid(child, 0)[1], engine.send_probe(target)") == (0, 0)
