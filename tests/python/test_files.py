"""Files through both Python APIs, as their callers use them."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from other_process import Other

import nixl
import towline

PAGE = 8192


@pytest.fixture
def directory(build):
    """/tmp may lack O_DIRECT."""
    with tempfile.TemporaryDirectory(dir=build) as made:
        yield Path(made)


def pages(count, seed=None):
    array = towline.zeros((count, PAGE), "uint8")
    if seed is not None:
        array[:] = np.random.default_rng(seed).integers(0, 256, array.shape)
    return array


def finish(agent, handle):
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    agent.release_xfer_handle(handle)
    return state


@pytest.mark.parametrize("direct", [False, True])
def test_pages_go_to_a_file_and_come_back(directory, direct):
    source, back, path = pages(16, 1), pages(16), directory / "käche: 1"
    with towline.Agent("a") as agent, agent.open_file(path, create=True, direct=direct) as file:
        slots = file.pages(PAGE, 100)
        write = agent.write(agent.register(source).pages(), slots[31::-2], durable=True).wait()
        agent.read(agent.register(back).pages()[::-1], slots[1:32:2]).wait()
        assert write.route == "file" and write.failures() == {}
        assert [stat and stat.size for stat in agent.query_files([path, "none"])] == [
            32 * PAGE,
            None,
        ]
    assert (back == source).all()
    assert path.read_bytes()[PAGE : 2 * PAGE] == source[15].tobytes()


def test_a_buffer_need_not_be_registered_or_outlive_its_call(directory):
    source, back = pages(512, 4).copy(), pages(512)
    with towline.Agent("a") as agent:
        slots = agent.open_file(directory / "f", create=True, direct=True).pages(PAGE, 512)
        agent.write(source.copy(), slots[::-1], notify="written")
        assert agent.receive(30).data == b"written"
        for _ in range(3):
            agent.read(back, slots).wait()
        assert (back[::-1] == source).all()
        assert agent.cache_stats()[:2] == (2, 2)
        with pytest.raises(towline.DeniedError, match="read-only"):
            agent.read(bytes(PAGE), slots[0])
        with pytest.raises(towline.InvalidError, match="3 equal blocks"):
            agent.read(back, slots[:3])


def test_a_short_file_fails_only_its_own_block(directory):
    back = pages(5)
    for i in range(5):
        (directory / str(i)).write_bytes(bytes([i + 1]) * (PAGE - (i == 3)))
    with towline.Agent("a") as agent, open(directory / "4", "rb") as last:
        files = [agent.open_file(directory / str(i), read_only=True) for i in range(4)]
        blocks = towline.pages_of([*files, agent.open_file(last)], PAGE)
        transfer = agent.read(agent.register(back).pages(), blocks)
        with pytest.raises(towline.Error, match=f"{directory}/3 at offset {PAGE - 1}"):
            transfer.wait()
        assert transfer.failures() == {3: towline.Error}
        with pytest.raises(towline.NotFoundError, match="missing"):
            agent.open_file(directory / "missing")
    assert [set(back[i]) for i in (0, 1, 2, 4)] == [{1}, {2}, {3}, {5}]


def test_a_failure_is_raised_by_the_wait_however_soon_it_comes(directory):
    """A thread of idle priority yields its core to the one that fails the transfer."""
    (directory / "short").write_bytes(bytes(PAGE))

    def read_past_the_end():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with towline.Agent("a") as agent:
            ours = agent.register(pages(2)).pages()
            file = agent.open_file(directory / "short")
            blocks = file.pages(PAGE, 2)
            for _ in range(20):
                transfer = agent.read(ours, blocks)
                with pytest.raises(towline.Error, match="past its end"):
                    transfer.wait(30)
                assert transfer.failures() == {1: towline.Error}
                os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            file.close()
            with pytest.raises(towline.NotRegisteredError):
                transfer.post()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(read_past_the_end).result()


def test_a_file_object_stays_open_and_its_number_stands_for_one_file(directory):
    with towline.Agent("a") as agent:
        file = agent.open_file(open(directory / "kept", "w+b"))  # noqa: SIM115
        agent.write(agent.register(b"text").pages(), file.pages(4)).wait()
        with pytest.raises(towline.InvalidError, match="registered already"):
            agent.open_file(file.device, read_only=True)
        file.close()
        with pytest.raises(towline.ClosedError):
            file.pages(4)
    assert (directory / "kept").read_bytes() == b"text"


FULL_DISK = """
import sys, towline
with towline.Agent("a") as agent:
    ours = agent.register(bytearray(b"x" * (8 << 20))).pages(1 << 19)
    file = agent.open_file(sys.argv[1] + "/full", create=True).pages(1 << 19, 16)
    transfer = agent.write(ours, file)
    try:
        transfer.wait()
    except towline.Error as error:
        print(error, len(transfer.failures()))
    agent.write(ours[0], file[0]).wait()
"""


def test_a_full_disk_is_an_error_and_the_next_request_works(tmp_path):
    script = 'mount -t tmpfs -o size=1200k none "$2" && exec "$0" -c "$1" "$2"'
    user = [] if os.getuid() == 0 else ["--map-root-user"]
    command = ["unshare", "--mount", *user, "sh", "-c", script, sys.executable, FULL_DISK, tmp_path]
    said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert f"{tmp_path}/full at offset 1228800: No space left on device 14" in said


def test_hicache_registers_a_file_for_each_key_of_each_batch(directory):
    agent = nixl.nixl_agent("hicache", nixl.nixl_agent_config(backends=[]))
    assert "POSIX" in agent.get_plugin_list()
    agent.create_backend("POSIX", {"use_uring": "True", "unheard_of": "1"})
    with pytest.raises(nixl._bindings.nixlBackendError):
        agent.register_memory([(0, 4096, 1, f"rw:{directory}/probe")], "FILE")
    source, back = pages(64, 2), pages(64)
    agent.register_memory([(one.ctypes.data, one.nbytes, 0, "") for one in (source, back)], "DRAM")

    def batch(first):
        keys = range(first, first + 8)
        names = [(0, 0, 0, f"{directory}/{key}") for key in keys]
        assert agent.query_memory(names, "POSIX", mem_type="FILE") == [None] * 8
        for op, mode, array in ("WRITE", "rw,create", source), ("READ", "ro", back):
            files = [(0, PAGE, key, f"{mode},direct:{directory}/{key}") for key in keys]
            registered = agent.register_memory(files, "FILE")
            host = agent.get_xfer_descs([(array[key].ctypes.data, PAGE, 0) for key in keys], "DRAM")
            handle = agent.initialize_xfer(op, host, registered.trim(), "hicache")
            assert finish(agent, handle) == "DONE"
            agent.deregister_memory(registered)
        return [found["size"] for found in agent.query_memory(names, "POSIX", mem_type="FILE")]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(batch, range(0, 64, 8))) == [[str(PAGE)] * 8] * 8
    assert (back == source).all()
    assert (directory / "63").read_bytes() == source[63].tobytes()


def test_lmcache_prepares_a_pool_of_open_files(directory):
    agent = nixl.nixl_agent("lmcache", nixl.nixl_agent_config(backends=["UCX", "POSIX"]))
    cache = pages(40, 3)
    wanted = cache[:20].copy()
    fds = [os.open(directory / str(i), os.O_CREAT | os.O_RDWR | os.O_DIRECT) for i in range(30)]
    memory = agent.register_memory([(page.ctypes.data, PAGE, 0, "") for page in cache], "DRAM")
    files = agent.register_memory([(0, PAGE, fd, "") for fd in fds], "FILE")
    local = agent.prep_xfer_dlist("", memory.trim())
    remote = agent.prep_xfer_dlist("lmcache", files.trim())
    slots = list(range(29, 9, -1))
    for op, first in ("WRITE", 0), ("READ", 20):
        handle = agent.make_prepped_xfer(op, local, list(range(first, first + 20)), remote, slots)
        assert agent.query_xfer_backend(handle) == "POSIX"
        assert finish(agent, handle) == "DONE"
    assert (cache[20:] == wanted).all()
    agent.deregister_memory(files)
    for fd in fds:
        os.close(fd)


SETUP = """
import os, nixl, numpy as np
X = np.arange(8192).astype("uint8"); x = X.ctypes.data
a = nixl.nixl_agent("a", nixl.nixl_agent_config(backends=["POSIX"]))
def attempt(line):
    try:
        return repr(eval(line))
    except Exception as error:
        return type(error).__name__
def move(op, memory, file, peer="a"):
    handle = a.initialize_xfer(op, a.get_xfer_descs([memory], "DRAM"), a.get_xfer_descs([file], "FILE"), peer)
    a.transfer(handle)
    while (state := a.check_xfer_state(handle)) == "PROC":
        pass
    return state, a.query_xfer_backend(handle)
"""  # noqa: E501
CALLS = """
sorted(a.get_plugin_params("POSIX").items()), {"DRAM_SEG", "FILE_SEG"} <= set(a.get_backend_mem_types("POSIX"))
bool(a.register_memory([(x, 8192, 0, "")], "DRAM"))
a.register_memory([(0, 0, 7, f"rw:{path}")], "FILE")
a.query_memory([(0, 0, 0, path), (0, 0, 0, "")], "POSIX", "FILE")
bool(a.register_memory([(0, 0, 7, f"rw,create:{path}")], "FILE"))
a.register_memory([(0, 0, 7, f"rw,create:{path}2")], "FILE")
move("WRITE", (x, 4096, 0), (100, 4096, 7)), open(path, "rb").read()[98:104]
move("READ", (x + 5000, 10, 0), (103, 10, 7)), bytes(X[4999:5011])
move("READ", (x, 10, 0), (0, 10, 8))
move("READ", (x, 10, 0), (0, 11, 7))
move("READ", (x, 10, 0), (0, 10, 7), "nobody")
[(found["size"], found["mode"], sorted(found)) for found in a.query_memory([(0, 0, 0, path)], "POSIX", "FILE")]
a.deregister_memory(a.get_reg_descs([(0, 0, 7, "")], "FILE"))
move("READ", (x, 10, 0), (0, 10, 7))
"""  # noqa: E501


def test_posix_answers_as_nixls_does(nixl_python, directory):
    results = []
    for python in (sys.executable, nixl_python):
        with Other(python) as side:
            side(SETUP, path=f"{directory}/{len(results)}")
            results.append(
                [side("attempt(line)", line=line) for line in CALLS.strip().splitlines()]
            )
            side.kill()
    assert results[0] == results[1]
    assert "DONE" in results[0][6]
