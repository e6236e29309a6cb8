"""Random slices of a checkpoint, as views with any strides, and what they must hold afterwards."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tensor_cases import MEMORY

import towline

# Between them they have rows on both sides of each size in docs/checkpoints.md, for files and S3.
SHAPES = {
    "wide": ((3, 700_001), np.float32),
    "rows": ((40, 50_003), ml_dtypes.bfloat16),
    "tall": ((9001, 301), np.float32),
    "deep": ((5, 7, 11, 1300), np.float16),
    "bytes": ((1_500_001,), np.uint8),
    "scalar": ((), np.int64),
    "empty": ((4, 0), np.float32),
    **{f"small.{index}": ((9, 13 + index), np.float32) for index in range(30)},
}
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


def make_model():
    rng = np.random.default_rng(1)
    return {
        name: np.asarray(rng.integers(0, 250, shape, "uint8"), dtype)
        for name, (shape, dtype) in SHAPES.items()
    }


def write_sharded(model, directory, files=3):
    names = {name: f"part-{index % files}.safetensors" for index, name in enumerate(model)}
    for file in set(names.values()):
        save_file({name: model[name] for name in model if names[name] == file}, directory / file)
    index = {"metadata": {"total_size": 0}, "weight_map": names}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index))


def random_range(rng, size):
    low, high = sorted(rng.integers(0, size + 1, 2))
    return slice(0, size) if rng.random() < 0.5 else slice(int(low), int(high))


def random_view(rng, shape, dtype):
    """How many bytes it needs, and the function that makes the view of those."""
    order = rng.permutation(len(shape)) if rng.random() < 0.2 else np.arange(len(shape))
    steps = [int(rng.choice([1, 1, 1, 1, 1, 1, -1, 2])) for _ in shape]
    room = [
        size * abs(step) + int(rng.integers(2)) for size, step in zip(shape, steps, strict=True)
    ]
    size = int(np.prod(room)) * np.dtype(dtype).itemsize

    def view_of(data):
        whole = data[:size].view(dtype).reshape([room[axis] for axis in order])
        stepped = whole.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]
        return stepped[(*map(slice, shape), ...)]

    return size + 8, view_of


def pull_random_slices(agent, checkpoint, model, seed, memory):
    """Gives the names that are wrong, in their elements or in the bytes around them."""
    rng = np.random.default_rng(seed)
    tensors, shards, places, wanted = {}, {}, {}, {}
    for name in map(str, rng.permutation(list(model))):
        box = [random_range(rng, size) for size in model[name].shape]
        part = model[name][(*box, ...)]
        casts = part.dtype in FLOATS and rng.random() < 0.2
        size, view_of = random_view(rng, part.shape, rng.choice(FLOATS) if casts else part.dtype)
        places[name] = MEMORY[rng.choice(memory.split("+"))](np.full(size, 0xA5, "uint8"))
        tensors[name] = places[name].tensor(view_of)
        shards[name] = towline.Shard(model[name].shape, [axis.start for axis in box])
        wanted[name] = np.full(size, 0xA5, "uint8")
        view_of(wanted[name])[...] = part.astype("float32") if casts else part
    with agent.tensors(tensors, shards) as ours:
        agent.pull(ours, checkpoint, cast=True).wait()
    return [name for name in model if not np.array_equal(places[name].read(), wanted[name])]
