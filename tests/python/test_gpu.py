"""GPU memory through both Python APIs, on the double of libcuda, and with no driver at all."""

import ctypes.util
import subprocess

import pytest
from other_process import Other

# torch with CUDA needs a GPU, so this has just what the front ends ask of its tensors and streams.
TENSORS = """
import ctypes, os, sys, types
from ctypes import byref, c_uint64, c_void_p
cuda, context = ctypes.CDLL(os.environ["TOW_CUDA_LIB"]), c_void_p()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 1))
assert not cuda.cuCtxSetCurrent(context)

class Tensor:
    is_cuda, device = True, types.SimpleNamespace(type="cuda")
    layout, is_nested, is_quantized = "strided", False, False
    def __init__(self, data, rows=4):
        self.size, self.rows, self.at = len(data), rows, c_uint64()
        assert not cuda.cuMemAlloc_v2(byref(self.at), c_uint64(self.size))
        assert not cuda.cuMemcpy(self.at, data, c_uint64(self.size))
    def bytes(self):
        data = ctypes.create_string_buffer(self.size)
        assert not cuda.cuMemcpy(data, self.at, c_uint64(self.size))
        return data.raw
    def data_ptr(self): return self.at.value
    def numel(self): return self.size
    def element_size(self): return 1
    def get_device(self): return 1
    def is_contiguous(self): return True
    def is_conj(self): return False
    is_neg = resizable = storage_offset = is_conj
    def untyped_storage(self): return self
    nbytes = numel
    def dim(self): return 2
    def __len__(self): return self.rows

sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor, strided="strided")
import nixl, towline
"""


@pytest.fixture(params=["cuda_ipc", "tcp"])
def sides(request, build, monkeypatch):
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda13/libcuda.so.1"))
    monkeypatch.setenv("TOW_ROUTES", request.param)
    with Other() as owner, Other() as user:
        owner(TENSORS + "cache = Tensor(b'aaabbbcccddd')")
        user(TENSORS + "cache = Tensor(bytes(12))")
        yield owner, user, request.param


def test_tensors_move_after_a_streams_work(sides):
    owner, user, route = sides
    owner("agent = towline.Agent('owner'); region = agent.register(cache)")
    shared = owner("region.pages().share()")
    user("agent = towline.Agent('user'); theirs = agent.attach(shared)", shared=shared)
    assert user("agent.load(blob)", blob=owner("agent.metadata([region])")) == "owner"
    user("ours = agent.register(cache).pages()")
    assert user("agent.read(ours[:2], theirs[[3, 1]]).wait(30).route") == route
    assert user("cache.bytes()") == b"dddbbb" + bytes(6)

    user("stream = c_void_p(); assert not cuda.cuStreamCreate(byref(stream), 1)")
    user("os.environ['CUDA_DOUBLE_DELAY_US'] = '100000'; fresh = Tensor(bytes(3), 1)")
    user("assert not cuda.cuMemsetD8Async(fresh.at, ord('x'), c_uint64(3), stream)")
    user("after = types.SimpleNamespace(cuda_stream=stream.value)")
    user("_ = agent.write(fresh, theirs[0], after=after).wait(30)")
    assert owner("cache.bytes()") == b"xxxbbbcccddd"


def test_nixl_takes_them_as_vram(sides):
    owner, user, _ = sides
    for side, name in (owner, "owner"), (user, "user"):
        side("agent = nixl.nixl_agent(name); descs = agent.register_memory(cache)", name=name)
    assert user("descs.getType() == nixl._bindings.VRAM_SEG and descs[0][2]") == 1
    user("agent.add_remote_agent(blob)", blob=owner("agent.get_agent_metadata()"))
    user("theirs = agent.get_xfer_descs([(at, 12, 1)], 'cuda')", at=owner("cache.data_ptr()"))
    user("handle = agent.initialize_xfer('READ', descs.trim(), theirs, 'owner', b'read')")
    user(
        "state = agent.transfer(handle)\n"
        "while state == 'PROC': state = agent.check_xfer_state(handle)"
    )
    assert user("state, cache.bytes()") == ("DONE", b"aaabbbcccddd")
    assert owner("agent.get_new_notifs()") == {"user": [b"read"]}


@pytest.mark.parametrize("route", ["self", "cuda_ipc", "tcp", "file-direct"])
def test_the_benchmark_verifies_gpu_memory(build, route, monkeypatch):
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda12/libcuda.so.1"))
    small = ["--pool", "16M", "--blocks", "100", "--block-size", "4K", "--samples", "1"]
    command = [build / "tow", "bench", "--gpu", "--route", route, "--dir", build, *small]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert said.count("verified") == 2
    assert ("cuMemcpy" if route in ("self", "cuda_ipc") else "host") in said


def test_without_a_driver_everything_names_libcuda(build, monkeypatch):
    if ctypes.util.find_library("cuda"):
        monkeypatch.setenv("TOW_CUDA_LIB", "/nowhere/libcuda.so.1")
    said = subprocess.run(
        [build / "tow", "info"], check=True, capture_output=True, text=True
    ).stdout
    lines = {line.split()[0].lower(): line for line in reversed(said.splitlines()) if line}
    for name in "cuda_ipc", "cuda":
        assert lines[name].split()[1] == "off" and "libcuda.so.1" in lines[name]
    with Other() as side:
        side("import nixl, towline")
        for call in (
            "towline.Agent('a').register_address(4096, 8, gpu=0)",
            "nixl.nixl_agent('a').register_memory([(4096, 8, 0, '')], 'VRAM')",
        ):
            with pytest.raises(AssertionError, match=r"libcuda\.so\.1"):
                side(call)
