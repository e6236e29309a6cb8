"""Random tensors, layouts and shardings, with what NumPy says a transfer between them must do.

Each process makes the same case from its seed, and then builds only its own side.
"""

import ctypes
import itertools
import os
from ctypes import byref, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import NamedTuple

import ml_dtypes
import numpy as np

import towline

PARTIES = 3
FLOATS = [np.float32, ml_dtypes.bfloat16, np.float16]
# With DLPack's code for each.
DTYPES = {np.uint8: 1, np.int64: 0, np.complex128: 5, ml_dtypes.float8_e4m3fn: 10}
DTYPES |= dict(zip(FLOATS, (2, 4, 2), strict=True))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("manager", c_void_p * 2),
    )


class Exported:
    """A view like that of an array, at another address, which offers nothing but DLPack 0."""

    def __init__(self, view, address, offset, device):
        self.numbers = [
            (c_int64 * view.ndim)(*view.shape),
            (c_int64 * view.ndim)(*(stride // view.itemsize for stride in view.strides)),
        ]
        dtype = DTYPES[view.dtype.type], 8 * view.itemsize, 1
        pointers = map(ctypes.addressof, self.numbers)
        self.tensor = DLTensor(address, device, view.ndim, *dtype, *pointers, offset)

    def __dlpack__(self):
        new = ctypes.pythonapi.PyCapsule_New
        new.restype = ctypes.py_object
        return new(byref(self.tensor), b"dltensor", None)


class Host:
    def __init__(self, data):
        self.bytes = data

    def tensor(self, view_of):
        return view_of(self.bytes)

    def read(self):
        return self.bytes

    def write(self, data):
        self.bytes[:] = data


class Mappable(Host):
    def __init__(self, data):
        self.bytes = towline.zeros(len(data))
        self.bytes[:] = data


class Gpu:
    """Memory of the double of libcuda, which the CPU cannot touch."""

    cuda = None

    def __init__(self, data):
        if not Gpu.cuda:
            Gpu.cuda, context = ctypes.CDLL(os.environ["TOW_CUDA_LIB"]), c_void_p()
            self.call("cuInit", 0)
            self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
            self.call("cuCtxSetCurrent", context)
        self.like, self.at = data, c_uint64()
        self.allocate(len(data))
        self.write(data)

    def write(self, data):
        self.call("cuMemcpy", self.at, c_void_p(data.ctypes.data), c_uint64(len(data)))
        self.call("cuStreamSynchronize", None)

    def call(self, name, *arguments):
        assert getattr(Gpu.cuda, name)(*arguments) == 0, name

    def allocate(self, size):
        self.call("cuMemAlloc_v2", byref(self.at), c_uint64(size))

    def tensor(self, view_of):
        view = view_of(self.like)
        return Exported(view, self.at.value, view.ctypes.data - self.like.ctypes.data, (2, 0))

    def read(self):
        data = np.empty_like(self.like)
        self.call("cuMemcpy", c_void_p(data.ctypes.data), self.at, c_uint64(len(data)))
        return data


class Fabric(Gpu):
    """Virtual memory with a fabric handle."""

    def allocate(self, size):
        size, none, pages = c_uint64(-(-size >> 21) << 21), c_uint64(0), c_uint64()
        self.call("cuMemAddressReserve", byref(self.at), size, none, none, none)
        self.call("cuMemCreate", byref(pages), size, (c_int32 * 8)(1, 8, 1, 0), none)
        self.call("cuMemMap", self.at, size, none, pages, none)
        self.call("cuMemRelease", pages)
        self.call("cuMemSetAccess", self.at, size, (c_int32 * 3)(1, 0, 3), c_uint64(1))


MEMORY = {"host": Host, "mappable": Mappable, "gpu": Gpu, "fabric": Fabric}


class Piece(NamedTuple):
    """A shard, as a view of a larger array whose axes are in another order."""

    dtype: type
    global_shape: tuple
    box: tuple
    order: list
    padded: list
    cuts: tuple
    seed: int

    def view_of(self, data):
        whole = data[: np.prod(self.padded, dtype=int) * np.dtype(self.dtype).itemsize]
        whole = whole.view(self.dtype).reshape([self.padded[axis] for axis in self.order])
        return whole.transpose(np.argsort(self.order))[(*self.cuts, ...)]

    def noise(self):
        size = np.prod(self.padded, dtype=int) * np.dtype(self.dtype).itemsize
        return np.frombuffer(bytearray(np.random.default_rng(self.seed).bytes(size + 1)), np.uint8)


def piece_of(rng, dtype, global_shape, box):
    sizes = [cut.stop - cut.start for cut in box]
    plain = rng.random() < 0.3
    steps = [1 if plain else rng.choice([1, 1, 1, 1, 2, -1]) for _ in sizes]
    starts = [0 if plain else rng.choice([0, 0, 3]) for _ in sizes]
    padded = [
        start + size * abs(step) for start, size, step in zip(starts, sizes, steps, strict=True)
    ]
    cuts = tuple(
        slice(start, None, step) if step > 0 else slice(None, start - 1 if start else None, step)
        for start, step in zip(starts, steps, strict=True)
    )
    order = list(rng.permutation(len(sizes)) if rng.random() < 0.4 else range(len(sizes)))
    return Piece(dtype, global_shape, box, order, padded, cuts, int(rng.integers(2**32)))


def tiling(rng, shape):
    """Boxes for the parties that cover a shape: uneven, perhaps empty, overlapping or the same."""
    whole = tuple(slice(0, size) for size in shape)
    if not shape or rng.random() < 0.15:
        return [whole] * PARTIES

    def halves(box):
        axis = rng.integers(len(shape))
        at, low, high = (
            int(rng.integers(box[axis].start, box[axis].stop + 1)),
            *box[axis].indices(2**62)[:2],
        )
        overlap = min(int(rng.choice([0, 0, 0, 2])), at - low)
        cuts = slice(low, at), slice(at - overlap, high)
        return [(*box[:axis], cut, *box[axis + 1 :]) for cut in cuts]

    first, second = halves(whole)
    boxes = [first, *([second] * 2 if rng.random() < 0.3 else halves(second))]
    return [boxes[index] for index in rng.permutation(PARTIES)]


class Tensor(NamedTuple):
    ours: Piece
    theirs: list
    seed: int


class Case:
    """`ours` is one shard of each tensor, and the parties hold all of it between them."""

    def __init__(self, seed, may_push=True):
        rng = np.random.default_rng(seed)
        self.pushes, self.cast = rng.random(2) < (0.4 * may_push, 0.4)
        self.steps = 0  # of training, each of which changes some of the values
        self.pages = None
        if rng.random() < 0.3:
            count = rng.integers(6)
            lists = [rng.permutation(size)[:count] for size in (7, 9)]
            lists = [np.sort(one) for one in lists] if rng.random() < 0.5 else lists
            self.pages = towline.Pages(int(rng.choice([0, -1])), *lists)
        self.tensors = {
            f"layers.{index % 2}.w{index}": self.tensor(rng, is_large=index == 0 and seed % 4 == 0)
            for index in range(rng.integers(1, 7))
        }
        self.names = ["layers.0"] if rng.random() < 0.2 else None

    def tensor(self, rng, is_large):
        rank = rng.integers(1, 4) if is_large else rng.integers(bool(self.pages), 6)
        most = round((3e6 if is_large else 3e4) ** (1 / max(rank, 1)))
        shape = [int(rng.integers(most // 2 if is_large else 0, most + 1)) for _ in range(rank)]
        their_shape = list(shape)
        if self.pages:
            shape[self.pages.dimension], their_shape[self.pages.dimension] = 7, 9
        dtypes = [FLOATS[index] for index in rng.integers(3, size=2)]
        if not self.cast or rng.random() < 0.3:
            dtypes = [list(DTYPES)[rng.integers(len(DTYPES)) if not is_large else 0]] * 2
        box = tuple(
            slice(*sorted(rng.integers(size + 1, size=2).tolist()))
            if rng.random() < 0.3
            else slice(0, size)
            for size in shape
        )
        theirs = [piece_of(rng, dtypes[1], their_shape, one) for one in tiling(rng, their_shape)]
        return Tensor(piece_of(rng, dtypes[0], shape, box), theirs, int(rng.integers(2**32)))

    def values(self, tensor):
        """Of the whole tensor at the side that it comes from. A NaN's bits would not be kept."""
        piece = tensor.ours if self.pushes else tensor.theirs[0]
        size = np.prod(piece.global_shape, dtype=int) * np.dtype(piece.dtype).itemsize
        data = bytearray(np.random.default_rng(tensor.seed).bytes(size))
        for step in range(self.steps if size else 0):
            rng = np.random.default_rng([tensor.seed, step])
            count = int(size * rng.choice([0, 0.001, 0.01, 0.01, 0.1, 1]))
            np.frombuffer(data, np.uint8)[rng.integers(size, size=count)] ^= 1
        values = np.frombuffer(data, piece.dtype).reshape(piece.global_shape)
        if piece.dtype in FLOATS:
            with np.errstate(invalid="ignore"):
                values[np.isnan(values)] = 0
        return values

    def expected(self, name, piece):
        """The bytes under a destination once the transfer is done, gaps included."""
        tensor, data = self.tensors[name], piece.noise()
        if self.names and not name.startswith("layers.0."):
            return data
        values = self.values(tensor)
        moves = np.zeros(values.shape, bool)
        moves[(*tensor.ours.box, ...) if self.pushes else ...] = True
        if self.pages:
            axis, to, source = self.pages
            to, source = (source, to) if self.pushes else (to, source)
            sent = [np.moveaxis(one, axis, 0)[source] for one in (values, moves)]
            values, moves = (np.zeros(piece.global_shape, one.dtype) for one in sent)
            np.moveaxis(values, axis, 0)[to], np.moveaxis(moves, axis, 0)[to] = sent
        box = (*piece.box, ...)
        if values.dtype != piece.dtype:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32).astype(piece.dtype)
        np.copyto(piece.view_of(data), values[box], where=moves[box])
        return data


class Side:
    """Our tensors of a case, or with `party` those of that party."""

    def __init__(self, agent, case, memory, party=None):
        self.case, self.is_source = case, case.pushes == (party is None)
        self.pieces = {
            name: tensor.ours if party is None else tensor.theirs[party]
            for name, tensor in case.tensors.items()
        }
        kinds = itertools.cycle(MEMORY[kind] for kind in memory.split("+"))
        self.memory = {name: next(kinds)(self.start(name)) for name in self.pieces}
        self.tensors = agent.tensors(
            {name: self.memory[name].tensor(piece.view_of) for name, piece in self.pieces.items()},
            {
                name: towline.Shard(piece.global_shape, [cut.start for cut in piece.box])
                for name, piece in self.pieces.items()
            },
        )

    def start(self, name):
        piece = self.pieces[name]
        data = piece.noise()
        if self.is_source:
            piece.view_of(data)[...] = self.case.values(self.case.tensors[name])[(*piece.box, ...)]
        return data

    def wrong(self):
        """The names whose memory is not as it should be after the transfer."""
        self.tensors.close()
        return self.differing()

    def differing(self):
        return [
            name
            for name, piece in self.pieces.items()
            if not np.array_equal(
                self.memory[name].read(),
                self.start(name) if self.is_source else self.case.expected(name, piece),
            )
        ]


def share(agents, seed, memory, may_push=True):
    case = Case(seed, may_push)
    sides = [Side(agent, case, memory, party) for party, agent in enumerate(agents)]
    return sides, [side.tensors.share(writable=case.pushes) for side in sides]


def move(agent, seed, memory, blobs):
    """Gives the names that are wrong here, and the routes that were taken."""
    case = Case(seed)
    side = Side(agent, case, memory)
    transfer = (agent.push if case.pushes else agent.pull)(
        side.tensors,
        map(agent.attach, blobs),
        names=case.names,
        pages=case.pages,
        cast=case.cast,
    ).wait()
    transfer.post().wait()
    progress = transfer.progress()
    assert progress.moved_bytes == progress.bytes and progress.arrived == progress.tensors
    return side.wrong(), {part.route for part in transfer.explain() if part.bytes}


def publish(sides, steps):
    """Publishes the values that so many steps give, and spoils the tensors after that."""
    for side in sides:
        side.case.steps = steps
        for name, memory in side.memory.items():
            memory.write(side.start(name))
        side.tensors.publish(steps + 1)
        for name, memory in side.memory.items():
            memory.write(side.pieces[name].noise())


class Follower(Side):
    def __init__(self, agent, seed, memory, blobs):
        super().__init__(agent, Case(seed, may_push=False), memory)
        case = self.case
        how = {"names": case.names, "pages": case.pages, "cast": case.cast}
        self.plan = agent.pull(
            self.tensors, map(agent.attach, blobs), **how, deltas=True, post=False
        )

    def follow(self, steps):
        """Gives the names that are wrong, and the update."""
        self.case.steps = steps
        self.plan.post().wait()
        assert self.plan.version == steps + 1 or not self.plan.progress().bytes
        return self.differing(), self.plan.update()
