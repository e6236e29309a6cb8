"""GPUDirect Storage through both Python APIs, on the doubles, with and without cuFile."""

import os
import subprocess

import pytest
from other_process import Other
from test_gpu import TENSORS


@pytest.fixture(params=["cufile", "file"])
def route(request, build, monkeypatch):
    doubles = build / "tests/gpu/cuda13"
    monkeypatch.setenv("TOW_CUDA_LIB", str(doubles / "libcuda.so.1"))
    cufile = doubles if request.param == "cufile" else doubles / "absent"
    monkeypatch.setenv("TOW_CUFILE_LIB", str(cufile / "libcufile.so.0"))
    monkeypatch.setenv("CUFILE_DOUBLE_FATAL", "1")
    return request.param


@pytest.fixture
def user(route, tmp_path):
    with Other() as other:
        other(TENSORS + "cache = Tensor(b'aaabbbcccddd')", path=str(tmp_path / "cache"))
        yield other


def test_a_direct_transfer_never_falls_back(user, route, tmp_path):
    user("agent = towline.Agent('user'); ours = agent.register(cache).pages()")
    user("file = agent.open_file(path, create=True); slots = file.pages(3, 4)")
    assert user("agent.write(ours, slots[[3, 2, 1, 0]]).wait(30).route") == route
    assert (tmp_path / "cache").read_bytes() == b"dddcccbbbaaa"
    user(
        "try: outcome = agent.read(ours, slots, direct=True).wait(30).route\n"
        "except towline.Error as error: outcome = str(error)"
    )
    if route == "cufile":
        assert user("outcome, cache.bytes()") == ("cufile", b"dddcccbbbaaa")
    else:
        assert "libcufile.so.0" in user("outcome")


@pytest.mark.parametrize("backend", ["GDS", "GDS_MT"])
def test_nixl_writes_vram_and_dram(user, backend, tmp_path):
    user("agent = nixl.nixl_agent('user', nixl.nixl_agent_config(backends=['POSIX']))")
    user("agent.create_backend(backend, {'batch_limit': '128'})", backend=backend)
    assert user("agent.get_backend_mem_types(backend)") == ["DRAM_SEG", "VRAM_SEG", "FILE_SEG"]
    assert user("agent.query_memory([(0, 0, 0, path)], backend, 'FILE')") == [None]
    user("""
fd, host = os.open(path, os.O_RDWR | os.O_CREAT), ctypes.create_string_buffer(b'eee')
agent.register_memory([(0, 15, fd, '')], 'FILE', backends=[backend])
rows = {'VRAM': (cache.data_ptr(), 12, 1), 'DRAM': (ctypes.addressof(host), 3, 0)}
for at, (kind, row) in zip((0, 12), rows.items()):
    local = agent.register_memory([(*row, '')], kind, backends=[backend]).trim()
    remote = agent.get_xfer_descs([(at, row[1], fd)], 'FILE')
    handle = agent.initialize_xfer('WRITE', local, remote, 'user', backends=[backend])
    state = agent.transfer(handle)
    while state == 'PROC':
        state = agent.check_xfer_state(handle)
""")
    assert user("state, agent.query_xfer_backend(handle)") == ("DONE", backend)
    assert (tmp_path / "cache").read_bytes() == b"aaabbbcccdddeee"
    assert user("agent.query_memory([(0, 0, 0, path)], backend, 'FILE')[0]['size']") == "15"


def test_tow_info_names_what_is_missing(route, build):
    def line(**more):
        info = subprocess.check_output([build / "tow", "info"], text=True, env=os.environ | more)
        return next(line for line in info.splitlines() if line.split()[:1] == ["cufile"])

    assert (" on " if route == "cufile" else "libcufile.so.0") in line()
    assert "libcuda.so.1" in line(TOW_CUDA_LIB="/absent/libcuda.so.1")
