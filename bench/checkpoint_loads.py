"""The loads that checkpoints.py times. Run that script, which finds this one its packages.

Each load runs in a process of its own, forked once everything is imported, so none gets memory that
another has touched. It is timed from nothing to torch tensors that it owns, which are then compared
with the model. A rival gets the fastest of several settings.
"""

import importlib
import json
import mmap
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import s3_server
import torch

import towline

safetensors = importlib.import_module("safetensors.torch")
streamer = importlib.import_module("runai_model_streamer")
streamer_s3 = importlib.import_module("runai_model_streamer.s3_utils.s3_utils")
importlib.import_module("runai_model_streamer_s3")

SAMPLES, TRIALS, FILES = 7, 2, 4
SAFETENSORS_SETTINGS = [("mmap", 1), ("mmap", 2), ("mmap", 8), ("pread", 2), ("pread", 8)]
# Its readers, the MiB that each takes at once, and whether it allocates the tensors itself.
STREAMER_SETTINGS = [
    (8, 8, True),
    (8, 64, True),
    (1, 64, True),
    (2, 64, True),
    (2, 64, False),
    (2, 256, True),
]
# Llama 3.2 1B, with half of its layers.
LAYERS, HIDDEN, INNER, KEYS, WORDS = 8, 2048, 8192, 512, 128256
LAYER = {
    "input_layernorm": (HIDDEN,),
    "self_attn.q_proj": (HIDDEN, HIDDEN),
    "self_attn.k_proj": (KEYS, HIDDEN),
    "self_attn.v_proj": (KEYS, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HIDDEN),
    "post_attention_layernorm": (HIDDEN,),
    "mlp.gate_proj": (INNER, HIDDEN),
    "mlp.up_proj": (INNER, HIDDEN),
    "mlp.down_proj": (HIDDEN, INNER),
}
SHAPES = {"model.embed_tokens.weight": (WORDS, HIDDEN)} | {
    f"model.layers.{layer}.{name}.weight": shape
    for layer in range(LAYERS)
    for name, shape in LAYER.items()
}
BITS = {
    name: np.random.default_rng(seed).integers(-(1 << 15), 1 << 15, shape, "int16")
    for seed, (name, shape) in enumerate(SHAPES.items())
}
SIZE = sum(bits.nbytes for bits in BITS.values())

Model = dict[str, Any]
Load = Callable[[], Model]
Run = Callable[[], float]


def slice_of(name: str, ranks: int) -> tuple[slice, ...]:
    """The last rank's part of a tensor, as tensor parallelism cuts it."""
    shape = SHAPES[name]
    cut = None if len(shape) == 1 else int("o_proj" in name or "down_proj" in name)
    return tuple(
        slice(size - size // ranks if axis == cut else 0, size) for axis, size in enumerate(shape)
    )


def allocate(name: str, ranks: int) -> Any:
    return torch.empty(BITS[name][slice_of(name, ranks)].shape, dtype=torch.bfloat16)


def in_child(work: Callable[[], Any]) -> Any:
    """The parent must never start torch's threads, which a fork would lose."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(work()))
    child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result


def write_checkpoint(directory: Path) -> None:
    files = {
        name: f"model-{1 + index * FILES // len(SHAPES):05}-of-{FILES:05}.safetensors"
        for index, name in enumerate(SHAPES)
    }
    for file in set(files.values()):
        names = [name for name in files if files[name] == file]
        tensors = {name: torch.from_numpy(BITS[name]).view(torch.bfloat16) for name in names}
        safetensors.save_file(tensors, directory / file)
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def set_cache(files: list[Path], warm: bool) -> None:
    """Warming starts cold too, so that no load depends on how the last one read the files."""
    for path in files:
        with path.open("rb", buffering=0) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            buffer = bytearray(1 << 20)
            while warm and file.readinto(buffer):
                pass


def refresh_free_memory() -> None:
    """A virtual machine gives idle pages back to its host, and their next use is far slower."""
    with mmap.mmap(-1, 2 * SIZE, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(-(-len(memory) // mmap.PAGESIZE))


def load_with_towline(location: str | Path, ranks: int, settings: dict[str, str]) -> Model:
    agent = towline.Agent("bench")
    if settings:
        agent.configure("s3", **settings)
    checkpoint = agent.checkpoint(location)
    model = {name: allocate(name, ranks) for name in checkpoint}
    shards = {
        name: towline.Shard(SHAPES[name], [part.start for part in slice_of(name, ranks)])
        for name in model
    }
    agent.pull(agent.tensors(model, shards), checkpoint).wait()
    agent.close()
    return model


def load_with_safetensors(files: list[Path], ranks: int, backend: str, threads: int) -> Model:
    """With "mmap" it gives views of the file, which have read nothing until they are copied."""

    def load_tensor(file: Any, name: str) -> Any:
        tensor = file.get_slice(name)[slice_of(name, ranks)] if ranks > 1 else file.get_tensor(name)
        is_own = backend == "pread" and tensor.untyped_storage().nbytes() == tensor.nbytes
        return tensor if is_own else allocate(name, ranks).copy_(tensor)

    opened = [safetensors.safe_open(path, "pt", backend=backend) for path in files]
    tensors = [(file, name) for file in opened for name in file.offset_keys()]
    if threads == 1:
        return {name: load_tensor(file, name) for file, name in tensors}
    with ThreadPoolExecutor(threads) as pool:
        loads = {name: pool.submit(load_tensor, file, name) for file, name in tensors}
    return {name: load.result() for name, load in loads.items()}


def load_with_streamer(
    urls: list[str], settings: dict[str, str], readers: int, chunk_mib: int, owned: bool
) -> Model:
    """Unless the tensors are `owned`, they are views of buffers that it is going to reuse."""
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=settings["endpoint_override"],
        AWS_REGION="us-east-1",
        RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING="0",
        RUNAI_STREAMER_OBJ_CONCURRENCY=str(readers),
        RUNAI_STREAMER_CHUNK_BYTESIZE=str(chunk_mib << 20),
    )
    keys = streamer_s3.S3Credentials(
        settings["access_key"],
        settings["secret_key"],
        region_name="us-east-1",
        endpoint=settings["endpoint_override"],
    )
    with streamer.SafetensorsStreamer() as stream:
        stream.stream_files(urls, keys, owned=owned)
        return {
            name: tensor if owned else allocate(name, 1).copy_(tensor)
            for name, tensor in stream.get_tensors()
        }


def read_and_discard(files: list[Path]) -> None:
    """What the disk gives to eight threads, past the page cache."""
    step, threads = 2 << 20, 8
    opened = [os.open(path, os.O_RDONLY | os.O_DIRECT) for path in files]
    reads = [(fd, at) for fd in opened for at in range(0, os.fstat(fd).st_size, step)]

    def read_some(first: int) -> None:
        buffer = mmap.mmap(-1, step, mmap.MAP_PRIVATE)
        buffer.madvise(mmap.MADV_HUGEPAGE)
        for fd, at in reads[first::threads]:
            os.preadv(fd, [buffer], at)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_some, range(threads)))


def rate_of_work(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    _kept = work()  # freeing it is not part of the work
    return SIZE / (time.perf_counter() - start) / 1e9


def rate_of_load(load: Load, ranks: int = 1) -> float:
    start = time.perf_counter()
    model = load()
    seconds = time.perf_counter() - start
    for name, bits in BITS.items():
        is_right = np.array_equal(model[name].view(torch.int16), bits[slice_of(name, ranks)])
        if not is_right or model[name].dtype != torch.bfloat16:
            sys.exit(f"{name} differs from the model")
    return float(sum(tensor.nbytes for tensor in model.values())) / seconds / 1e9


def compare(
    title: str, shown: dict[str, Run], rivals: dict[str, Run], prepare: Callable[[], None]
) -> None:
    """The first of the rivals is the plainest use of its package, and is shown beside the best."""

    def sample(run: Run) -> float:
        prepare()
        refresh_free_memory()
        return float(in_child(run))

    trials = {name: max(sample(run) for _ in range(TRIALS)) for name, run in rivals.items()}
    best = max(trials, key=trials.__getitem__)
    runs = shown | {name: rivals[name] for name in (best, next(iter(rivals)))}
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(SAMPLES):
        for name in sorted(runs, reverse=turn % 2 == 1):
            rates[name].append(sample(runs[name]))
    print(f"{title}: median GB/s (range), and Towline's ratio to it")
    for name, samples in rates.items():
        median = statistics.median(samples)
        ratio = statistics.median(rates["Towline"]) / median
        print(f"  {median:.2f} ({min(samples):.2f}-{max(samples):.2f}) {ratio:.2f}x {name}")
    print("  Tried:", "; ".join(f"{name}: {rate:.2f}" for name, rate in trials.items()), flush=True)


def compare_on_disk(directory: Path, ranks: int, warm: bool) -> None:
    files = sorted(directory.glob("*.safetensors"))
    rivals: dict[str, Run] = {
        f"safetensors, {backend}, {threads} threads": partial(
            rate_of_load, partial(load_with_safetensors, files, ranks, backend, threads), ranks
        )
        for backend, threads in SAFETENSORS_SETTINGS
    }
    ours = partial(load_with_towline, directory, ranks, {})
    shown: dict[str, Run] = {"Towline": partial(rate_of_load, ours, ranks)}
    if ranks == 1 and not warm:
        shown["the disk alone"] = partial(rate_of_work, partial(read_and_discard, files))
        shown["allocating and zeroing the tensors alone"] = partial(
            rate_of_work, lambda: [allocate(name, 1).zero_() for name in SHAPES]
        )
    what = "The whole model" if ranks == 1 else f"One rank of {ranks}"
    title = f"{what}, {'warm' if warm else 'cold'} cache"
    compare(title, shown, rivals, partial(set_cache, files, warm))


def compare_on_s3(directory: Path, build: str) -> None:
    with s3_server.Server(build, "/dev/shm") as server:
        server.rclone("copy", "--s3-no-check-bucket", directory, f"s3:{s3_server.BUCKET}/model")
        prefix = f"s3://{s3_server.BUCKET}/model"
        urls = [f"{prefix}/{path.name}" for path in sorted(directory.glob("*.safetensors"))]
        rivals: dict[str, Run] = {
            f"Run:ai, {readers} readers of {chunk} MiB{'' if owned else ', copied'}": partial(
                rate_of_load,
                partial(load_with_streamer, urls, server.settings, readers, chunk, owned),
            )
            for readers, chunk, owned in STREAMER_SETTINGS
        }
        ours = partial(rate_of_load, partial(load_with_towline, prefix, 1, server.settings))
        compare("The whole model, from S3", {"Towline": ours}, rivals, lambda: None)


def main() -> None:
    build, *parts = sys.argv[1:]
    s3_server.clean_environment(os.environ)
    with tempfile.TemporaryDirectory(prefix="checkpoint-", dir=build) as name:
        directory = Path(name)
        in_child(partial(write_checkpoint, directory))
        print(f"{len(SHAPES)} tensors of bfloat16 in {FILES} files: {SIZE / 1e9:.2f} GB")
        for ranks in (1, 4) if "disk" in parts else ():
            for warm in (False, True):
                compare_on_disk(directory, ranks, warm)
        if "s3" in parts:
            compare_on_s3(directory, build)


if __name__ == "__main__":
    main()
