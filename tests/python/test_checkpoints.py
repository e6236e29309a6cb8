"""Checkpoints that the safetensors package has written, on disk and on a real S3 server."""

import fcntl
import json
import mmap
import os
import pty
import re
import struct
import subprocess
from pathlib import Path

import checkpoint_cases
import ml_dtypes
import numpy as np
import pytest
import s3_server
import safetensors
from other_process import Other
from safetensors.numpy import save, save_file

import towline

CASES = int(os.environ.get("TOWLINE_TEST_CASES", "8"))
FIRST_SEED = 1000 * int(os.environ.get("TOWLINE_TEST_SEED", "0"))
INDEX = "model.safetensors.index.json"
URL = f"s3://{s3_server.BUCKET}"
MIB = 1 << 20


@pytest.fixture(scope="module")
def model():
    return checkpoint_cases.make_model()


@pytest.fixture(scope="module")
def sharded(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sharded")
    checkpoint_cases.write_sharded(model, directory)
    return directory


@pytest.fixture(scope="module")
def server(build, sharded):
    with s3_server.Server(build) as running:
        running.rclone("copy", sharded, f"s3:{s3_server.BUCKET}/a model")
        yield running


@pytest.fixture
def agent(monkeypatch):
    environment = dict(os.environ)
    s3_server.clean_environment(environment)
    for name in os.environ.keys() - environment.keys():
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with towline.Agent("loader") as agent:
        yield agent


@pytest.fixture
def s3_variables(agent, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.settings["endpoint_override"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3_server.ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3_server.SECRET_KEY)


@pytest.fixture(params=["file", "s3"])
def location(request, sharded):
    if request.param == "file":
        return sharded
    request.getfixturevalue("s3_variables")
    return f"{URL}/a model"


def load(agent, checkpoint):
    arrays = {name: np.empty(info.shape, info.dtype) for name, info in checkpoint.items()}
    agent.pull(agent.tensors(arrays), checkpoint).wait()
    return arrays


def bits_of(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def put(agent, key, data):
    with agent.open_object(key) as stored:
        agent.write(
            agent.register(bytearray(data)).pages(len(data)), stored.pages(len(data))
        ).wait()


def evict(directory):
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def descriptors_in(directory):
    return {
        int(fd.name) for fd in Path("/proc/self/fd").iterdir() if fd.resolve().parent == directory
    }


def traffic(agent):
    """The requests that the agent has made of storage, and their bytes."""
    reads = [one for (route, _), one in agent.metrics().traffic.items() if route in ("file", "s3")]
    return np.array([sum(one.done for one in reads), sum(one.bytes for one in reads)])


def test_a_sharded_checkpoint_loads_bit_exact(agent, location, model):
    with agent.checkpoint(location) as checkpoint:
        assert checkpoint["rows"] == ("bfloat16", (40, 50_003), ((40, 50_003), (0, 0)), False)
        assert bits_of(load(agent, checkpoint)) == bits_of(model)


def test_every_dtype_has_numpys_name_and_keeps_its_bits(agent, tmp_path):
    kinds = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    kinds += ["bool", "float16", "float32", "float64", "complex64", ml_dtypes.bfloat16]
    kinds += [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu]
    kinds += [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
    noise = np.random.default_rng(2).integers(0, 256, 4096, "uint8")
    arrays = {f'größe "{index}"': noise.view(kind) for index, kind in enumerate(kinds)}
    save_file(arrays, tmp_path / "x", metadata={"note": "a zero, \0, in free text"})
    assert bits_of(load(agent, agent.checkpoint(tmp_path / "x"))) == bits_of(arrays)


def test_random_slices_agree_with_numpy(agent, location, sharded, model):
    checkpoint = agent.checkpoint(location)
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        if seed % 2:
            evict(sharded)
        wrong = checkpoint_cases.pull_random_slices(agent, checkpoint, model, seed, "host")
        assert (seed, wrong) == (seed, [])


def test_random_slices_reach_a_gpu(agent, location, sharded, build, monkeypatch):
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda13/libcuda.so.1"))
    evict(sharded)
    with Other() as other:
        other("from checkpoint_cases import *; agent, model = towline.Agent('a'), make_model()")
        other("checkpoint = agent.checkpoint(location)", location=location)
        for seed in range(FIRST_SEED, FIRST_SEED + CASES // 2):
            pull = "pull_random_slices(agent, checkpoint, model, seed, 'gpu+gpu+host')"
            assert (seed, other(pull, seed=seed)) == (seed, [])


def test_a_rank_reads_only_its_slice_unless_rows_are_short(agent, location, model):
    def cost(name, box):
        part = np.empty_like(model[name][box])
        shard = towline.Shard(model[name].shape, [axis.start or 0 for axis in box])
        before = traffic(agent)
        agent.pull(agent.tensors({name: part}, {name: shard}), checkpoint).wait()
        assert np.array_equal(part, model[name][box])
        return part.nbytes, *(traffic(agent) - before)

    checkpoint = agent.checkpoint(location)
    for name, box in (("tall", np.s_[3000:6000, :]), ("wide", np.s_[:, 400_000:])):
        needed, requests, read = cost(name, box)
        assert (requests, read) == (1, needed)
    _, requests, read = cost("tall", np.s_[:, 100:200])
    assert read <= model["tall"].nbytes + requests * 8192 and read / requests > MIB


def test_small_neighbours_share_a_read(agent, tmp_path):
    arrays = {f"expert.{index}": np.full((4, 8), index) for index in range(5000)}
    save_file(arrays, tmp_path / "many.safetensors")  # its header takes a second read
    checkpoint = agent.checkpoint(tmp_path)
    halves = {name: np.empty((2, 8), int) for name in arrays}
    ours = agent.tensors(halves, dict.fromkeys(arrays, towline.Shard((4, 8), (2, 0))))
    before = traffic(agent)
    agent.pull(ours, checkpoint).wait()
    assert (traffic(agent) - before)[0] == 1
    assert all(np.array_equal(halves[name], arrays[name][2:]) for name in arrays)


@pytest.mark.parametrize("dimension", [0, 1])
def test_names_and_pages_choose_what_is_read(agent, sharded, model, dimension):
    arrays = {"tall": np.zeros((9001, 4) if dimension else (4, 301), "f"), "other": np.zeros(3)}
    pages = towline.Pages(dimension, [0, 1, 2, 3], [300, 7, 7, 8])
    ours = agent.tensors(arrays)
    agent.pull(ours, agent.checkpoint(sharded), names="tall", pages=pages).wait()
    assert np.array_equal(arrays["tall"], model["tall"].take(pages.theirs, dimension))


def test_a_plan_reports_on_a_checkpoint_and_can_be_cancelled(agent, sharded, model):
    arrays = {name: np.empty_like(array) for name, array in model.items()}
    size = sum(array.nbytes for array in model.values())
    plan = agent.pull(agent.tensors(arrays), agent.checkpoint(sharded), notify=b"x", post=False)
    plan.post().cancel()
    plan.post().arrival("small").wait()
    assert np.array_equal(arrays["small.29"], model["small.29"])
    assert plan.wait().progress() == (size, size, len(model), len(model), False)
    assert plan.explain() == [(str(sharded), size, size, "file", False)]
    assert bits_of(arrays) == bits_of(model) and agent.notifications() == []


@pytest.mark.parametrize("lost", [None, "peer", "checkpoint"])
def test_a_checkpoint_and_a_peer_are_each_others_replicas(agent, sharded, model, lost):
    arrays = {name: np.empty_like(array) for name, array in model.items()}
    with towline.Agent("peer") as peer:
        sources = {"peer": peer.tensors(model), "checkpoint": agent.checkpoint(sharded)}
        attached = [agent.attach(sources["peer"].share()), sources["checkpoint"]]
        plan = agent.pull(agent.tensors(arrays), attached, post=False)
        if lost:
            sources[lost].close()
        parts = plan.post().wait().explain()
    assert [part.lost for part in parts] == [name == lost for name in sources]
    assert all(part.bytes > MIB for part in parts) and bits_of(arrays) == bits_of(model)


def test_a_push_is_refused_and_closing_gives_the_files_back(agent, sharded):
    ours = agent.tensors({"scalar": np.zeros((), "int64")})
    with agent.checkpoint(sharded) as checkpoint:
        with pytest.raises(towline.DeniedError, match="can only be pulled from"):
            agent.push(ours, checkpoint)
        assert descriptors_in(sharded)
    assert not descriptors_in(sharded)
    with pytest.raises(towline.NotRegisteredError, match="checkpoint has been closed"):
        agent.pull(ours, checkpoint).wait()


def test_filling_the_cache_does_without_o_direct(agent, sharded, model):
    evict(sharded)
    with agent.checkpoint(sharded, fill_cache=True) as checkpoint:
        assert bits_of(load(agent, checkpoint)) == bits_of(model)
        flags = [fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_DIRECT for fd in descriptors_in(sharded)]
    assert flags == [0] * 4


def test_a_hugging_face_snapshot_is_found_through_its_links(agent, sharded, tmp_path, monkeypatch):
    snapshot = tmp_path / "snapshots/abc"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for index, path in enumerate(sharded.iterdir()):
        (tmp_path / f"blobs/{index}").write_bytes(path.read_bytes())
        (snapshot / path.name).symlink_to(f"../../blobs/{index}")
    monkeypatch.chdir(tmp_path / "snapshots")
    opened = [agent.checkpoint(where) for where in ("abc", b"abc/", Path("abc") / INDEX)]
    monkeypatch.chdir("/")
    assert [len(load(agent, one)) for one in opened] == [len(checkpoint_cases.SHAPES)] * 3
    (snapshot / "part-1.safetensors").resolve().unlink()
    with pytest.raises(towline.NotFoundError, match=r"part-1\.safetensors: it is a link that lead"):
        agent.checkpoint(snapshot)


def test_a_location_that_is_no_checkpoint_says_why(agent, tmp_path):
    def refusal(where):
        with pytest.raises(towline.Error) as raised:
            agent.checkpoint(where)
        return str(raised.value)

    assert "has no file *.safetensors" in refusal(tmp_path)
    assert "absent: it cannot be opened: No such file" in refusal(tmp_path / "absent")
    assert "is empty" in refusal("")
    assert 'not "gs://"' in refusal("gs://bucket/model")
    assert "hunter2" not in refusal("s3://user:hunter2@bucket/model")
    os.mkfifo(tmp_path / "a.safetensors")
    assert "not a regular file" in refusal(tmp_path)
    (tmp_path / "b.safetensors").touch()
    assert "2 files *.safetensors and no index" in refusal(tmp_path)


def file_with(header, data=8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(data)


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


GOOD = file_with({"a": entry()})
TWICE = b'{"a": %b, "a": %b}' % ((json.dumps(entry()).encode(),) * 2)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
DAMAGED_FILES = [
    (b"", "only 0 bytes"),
    (GOOD[:20], "truncated: its header claims"),
    (GOOD[:-1], "truncated: its tensors have 8 bytes, and only 7"),
    (GOOD + b"x", "ends in 1 bytes"),
    (struct.pack("<Q", 100_000_001) + GOOD, "claims 100000001 bytes, and the limit is 100000000"),
    (b"\xff" * 64, "claims 18446744073709551615 bytes"),
    (POINTER, "Git LFS pointer"),
    (b"PK\3\4\0\0\x08\x08" + bytes(64), "torch.save"),
    (file_with(b""), "not valid JSON"),
    (file_with(b'{"a\xff": 1}'), "not valid JSON"),
    (file_with(b"[" * 100_000), "not valid JSON"),
    (file_with([]), "not a JSON object"),
    (file_with(TWICE), "duplicate"),
    (file_with({"a": 1}), '"a" has no dtype'),
    (file_with({"a": entry("F32\0")}), '"a" has no dtype'),
    (file_with({"a": entry("F128")}), '"a" has the dtype "F128"'),
    (file_with({"a": entry("F4", [16, 1])}), "do not fill whole bytes"),
    (file_with({"a": entry(shape=[-2])}), '"a" has no shape'),
    (file_with({"a": entry(shape=[2.0])}), '"a" has no shape'),
    (file_with({"a": entry(shape=[1] * 16 + [2])}), "over 16 dimensions"),
    (file_with({"a": entry(shape=[2**62 + 2])}), "overflows"),
    (file_with({"a": entry(shape=[3])}), "needs 12 bytes"),
    (file_with({"a": entry(offsets=[0])}), "no data_offsets"),
    (file_with({"a": entry(offsets=[8, 0])}), "offsets 8 to 0"),
    (file_with({"a": entry(), "b": entry(offsets=[4, 12])}, 12), '"b" overlaps "a"'),
    (file_with({"a": entry(offsets=[4, 12])}, 12), "gap of 4 bytes"),
    (file_with({"a" * 1024: entry()}), "name of over 1023 bytes"),
]


@pytest.mark.parametrize(("data", "cause"), DAMAGED_FILES, ids=[one[1] for one in DAMAGED_FILES])
def test_a_damaged_file_is_named_with_the_cause(agent, tmp_path, data, cause):
    (tmp_path / "bad.safetensors").write_bytes(data)
    with pytest.raises(towline.Error, match=rf"/bad\.safetensors: .*{re.escape(cause)}"):
        agent.checkpoint(tmp_path)


def index_of(**files):
    return json.dumps({"weight_map": files}, indent=2).encode()


DAMAGED_INDICES = [
    (b"", f"{INDEX}: its index is not valid JSON"),
    (b'{"vocab_size": 1}', 'has no "weight_map"'),
    (POINTER, "Git LFS pointer"),
    (index_of(a="good").decode().encode("utf-16"), "UTF-16"),
    (b'{"weight_map": {"a": "good", "a": "good"}}', "duplicate"),
    (index_of(a=1), '"a" has no file name'),
    (index_of(a="good\0"), '"a" has no file name'),
    *((index_of(a=name), "no file of the index's") for name in ("../good", "x/../../y", "/x", "")),
    (index_of(a="absent"), "/absent: it cannot be opened"),
    (index_of(a="good", b="good"), '/good: it lacks the tensor "b"'),
]


@pytest.mark.parametrize(("text", "cause"), DAMAGED_INDICES, ids=range(len(DAMAGED_INDICES)))
def test_a_damaged_index_is_named_with_the_cause(agent, tmp_path, text, cause):
    (tmp_path / "good").write_bytes(GOOD)
    (tmp_path / INDEX).write_bytes(text)
    with pytest.raises(towline.Error, match=re.escape(cause)):
        agent.checkpoint(tmp_path)


def test_an_oversized_index_is_not_read(agent, tmp_path):
    with (tmp_path / INDEX).open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(towline.LimitError, match="an index at most 100000000"):
        agent.checkpoint(tmp_path)


def test_an_index_from_windows_says_which_of_many_files_has_each_tensor(agent, tmp_path):
    (tmp_path / "sub").mkdir()
    for number in range(40):
        save_file({f"t{one}": np.full(2, number) for one in range(41)}, tmp_path / f"sub/{number}")
    text = index_of(**{f"t{number}": f"./sub/{number}" for number in range(40)})
    (tmp_path / "own.safetensors.index.json").write_bytes(
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
    )
    loaded = load(agent, agent.checkpoint(tmp_path))
    assert bits_of(loaded) == bits_of({f"t{number}": np.full(2, number) for number in range(40)})


@pytest.mark.parametrize("change", ["truncated", "replaced", "changed", "removed"])
@pytest.mark.parametrize("size", [8, MIB], ids=["span", "straight"])
def test_a_file_that_changes_after_opening_fails_the_pull(agent, tmp_path, change, size):
    path, other = tmp_path / "model.safetensors", save({"a": np.ones(size, "uint8")})
    save_file({"a": np.zeros(size, "uint8")}, path)
    os.utime(path, (0, 0))
    checkpoint = agent.checkpoint(path)
    if change in ("replaced", "removed"):
        path.unlink()
    if change != "removed":
        path.write_bytes(other[:-4] if change == "truncated" else other)
    with pytest.raises(towline.Error, match=rf'"a": .*model\.safetensors: it has been {change}'):
        load(agent, checkpoint)


def test_an_object_that_is_replaced_after_opening_fails_the_pull(agent, server):
    agent.configure("s3", **server.settings)
    put(agent, "one/model.safetensors", save({"a": np.zeros(8)}))
    checkpoint = agent.checkpoint(f"{URL}/one/")
    put(agent, "one/model.safetensors", save({"a": np.ones(8)}))
    with pytest.raises(towline.Error, match=r"model\.safetensors.*replaced since it was first"):
        load(agent, checkpoint)
    assert load(agent, agent.checkpoint(Path(f"{URL}/one/model.safetensors")))["a"].all()


def test_a_url_gives_the_agent_its_one_bucket(agent, s3_variables):
    assert "wide" in agent.checkpoint(f"{URL}/a model/{INDEX}")
    with pytest.raises(towline.InvalidError, match=r'has "cache".* another agent for "other"'):
        agent.checkpoint("s3://other/model")
    with pytest.raises(towline.NotFoundError, match=f"{URL}/absent: there is no checkpoint"):
        agent.checkpoint(f"{URL}/absent")
    put(agent, "pointer", POINTER)
    with pytest.raises(towline.BadDataError, match=f"{URL}/pointer: .*Git LFS"):
        agent.checkpoint(f"{URL}/pointer")


def test_tow_load_times_a_ranks_slice(agent, location, model, build, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_BUCKET", "another")
    command = [build / "tow", "load", location, "--json", "--ranks=3", "--rank=2", "--dimension=1"]
    done = subprocess.run(command, capture_output=True, check=True)
    parts = [np.array_split(one, 3, 1)[2] if one.ndim > 1 else one for one in model.values()]
    result = json.loads(done.stdout)
    assert (result["tensors"], result["bytes"]) == (len(model), sum(one.nbytes for one in parts))
    assert result["seconds"] > result["open_seconds"] > 0 and done.stderr == b""


def test_tow_load_draws_a_bar_on_a_terminal_and_explains_failures(sharded, build, tmp_path):
    def run(*arguments, stderr=subprocess.PIPE):
        command = [build / "tow", "load", *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, text=True)

    screen, terminal = pty.openpty()
    done = run(sharded, stderr=terminal)
    os.close(terminal)
    assert re.match(rb"\r *\d+% \[[#-]+\] .* of 37 tensors", os.read(screen, 4096))
    os.close(screen)
    assert re.fullmatch(r"Loaded 37 tensors, .* GB/s\. .*\n", done.stdout)
    (tmp_path / "bad").write_bytes(file_with({"\x1b[2J": 1}))
    failed = run(tmp_path / "bad")
    assert failed.returncode == 1 and 'bad: its tensor "?[2J" has no dtype' in failed.stderr
    assert run().returncode == run(sharded, "--rank=2", "--ranks=2").returncode == 2


TORCH_CASE = """
import torch, towline, safetensors.torch
def make():
    layers = torch.nn.Embedding(300, 200), torch.nn.Linear(200, 300, bias=False)
    layers[1].weight = layers[0].weight
    return torch.nn.Sequential(*layers)
saved, model = make(), make().bfloat16()
saved.register_buffer("packed", torch.arange(8).view(torch.float4_e2m1fn_x2))
model.register_buffer("packed", torch.empty_like(saved.packed))
safetensors.torch.save_model(saved, path)
agent = towline.Agent("a")
agent.pull(agent.tensors(model.state_dict()), agent.checkpoint(path), cast=True).wait()
"""


def test_a_torch_model_with_tied_weights_loads_with_a_cast(build, tmp_path):
    for module in (towline, safetensors):
        (tmp_path / module.__name__).symlink_to(Path(module.__file__).parent)
    with Other(build / "torch-tools/bin/python") as other:
        other("import sys; sys.path.insert(0, packages)", packages=str(tmp_path))
        other(TORCH_CASE, path=str(tmp_path / "model.safetensors"))
        assert other("torch.equal(model[1].weight, saved[1].weight.bfloat16())")
        assert other("model.packed.view(torch.int64).tolist()") == list(range(8))


def test_a_load_into_fresh_memory_changes_nothing_around_it_nor_the_mappings_flags(tmp_path):
    values = np.arange(9 << 18, dtype=np.uint32)
    save_file({"w": values}, tmp_path / "model.safetensors")
    memory = np.frombuffer(mmap.mmap(-1, 24 << 20, mmap.MAP_PRIVATE), np.uint32)
    skipped = -memory.ctypes.data % (2 << 20) // 4 + (3 << 18)
    ours = memory[skipped : skipped + len(values)]

    def flags():
        areas = re.findall(r"^(\w+)-(\w+) .*?VmFlags:(.*?)$", smaps.read_text(), re.M | re.S)
        return next(f for a, b, f in areas if int(a, 16) <= ours.ctypes.data < int(b, 16))

    smaps = Path("/proc/self/smaps")
    before = flags()
    with towline.Agent("a") as agent, agent.checkpoint(tmp_path) as checkpoint:
        agent.pull(agent.tensors({"w": ours}), checkpoint, priority="background").wait(30)
    assert np.array_equal(ours, values) and flags() == before
    assert np.count_nonzero(memory) == len(values) - 1


def test_a_checkpoint_is_refused_beside_published_tensors(tmp_path):
    save_file({"a": np.ones(4)}, tmp_path / "model.safetensors")
    with towline.Agent("a") as agent, agent.checkpoint(tmp_path) as checkpoint:
        published = agent.tensors({"b": np.ones(4)})
        published.publish()
        ours = agent.tensors({"a": np.zeros(4), "b": np.zeros(4)})
        with pytest.raises(towline.InvalidError, match="has no versions"):
            agent.pull(ours, [checkpoint, agent.attach(published.share())]).wait(30)
        with pytest.raises(towline.InvalidError, match="not a peer's"):
            agent.wait_version(checkpoint)
