"""An array's values are moved or it is refused; sharing and slicing cost and give no more."""

import ctypes
import mmap
import tracemalloc

import numpy as np
import pytest

import towline


@pytest.fixture
def a():
    with towline.Agent("a") as agent:
        yield agent


@pytest.fixture
def b():
    with towline.Agent("b") as agent:
        yield agent


class Named(ctypes.Structure):
    _fields_ = (("Ozone", ctypes.c_int), ("name", ctypes.c_char_p))


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.array([1, "x"], object),
        lambda: np.zeros(2, [("n", "i8"), ("o", "O")]),
        lambda: np.array(["a", "b"], np.dtypes.StringDType()),
        lambda: memoryview(np.array([1, "x"], object)),
        lambda: np.ma.masked_array([1, 2], [0, 1]),
        lambda: (ctypes.py_object * 2)(1, 2),
        lambda: (ctypes.c_wchar_p * 2)("a", "b"),
        lambda: (ctypes.POINTER(ctypes.c_int) * 2)(),
        lambda: (Named * 1)(),
    ],
)
def test_an_array_whose_bytes_are_not_its_values_is_refused(a, make):
    with pytest.raises(towline.InvalidError, match=r"references|mask"):
        a.register(make())
    with pytest.raises(towline.InvalidError, match=r"references|mask"):
        a.write(make(), a.register(bytearray(16)).pages())


@pytest.mark.parametrize("dtype", ["complex64", "datetime64[s]", ">i4", "U3", [("Oz", "i4")]])
def test_other_types_move(a, dtype):
    source = np.arange(8).astype(dtype)
    target = np.zeros_like(source)
    a.read(target, a.register(source).pages()).wait(30)
    assert (target == source).all()
    if dtype != "datetime64[s]":  # which has no buffer format
        a.register(memoryview(source))


def test_what_is_registered_cannot_be_freed(a):
    array, mapping = np.zeros(4096, "uint8"), mmap.mmap(-1, 4096)
    with a.register(array[16:]), a.register(np.ndarray(4096, "uint8", mapping)):
        with pytest.raises(ValueError, match="cannot resize"):
            array.resize(1 << 20, refcheck=False)
        with pytest.raises(BufferError):
            mapping.close()
    array.resize(1 << 20, refcheck=False)
    mapping.close()


@pytest.mark.parametrize("by_rows", [False, True])
def test_sharing_gives_only_the_regions_of_the_blocks(a, b, by_rows):
    others = [b.register(bytearray(64)) for _ in range(1000)]
    region = b.register(bytearray(b"shared.."))
    blocks = b.blocks([(region.address, 4, 0, 4, 2)]) if by_rows else region.pages(4)
    shared, copy = blocks.share(), bytearray(8)
    assert len(shared) < 1000
    a.read(copy, a.attach(shared)).wait(30)
    assert copy == b"shared.."
    for other in others:
        with pytest.raises(towline.NotRegisteredError):
            a.blocks([(other.address, 64, 0)], "b")


def test_sharing_a_region_does_not_give_one_that_holds_it(a, b):
    pool = np.zeros(4096, "uint8")
    whole, part = b.register(pool), b.register(pool[:64], peers="read")
    with pytest.raises(towline.DeniedError):
        a.write(bytearray(64), a.attach(part.pages().share()))
    with pytest.raises(towline.NotRegisteredError):
        a.blocks([(whole.address, 65, 0)], "b")


def test_regular_pages_stay_one_run(a, b):
    source = np.random.default_rng(1).integers(0, 256, 12_000_000, "uint8")
    target = np.zeros(10_000_000, "uint8")
    shared = b.register(source).pages(1).share()
    assert len(shared) < 1000
    ours, theirs = a.register(target).pages(1), a.attach(shared)
    tracemalloc.start()
    chosen = theirs[:10_000_000], theirs[2_000_000:], theirs[range(5, 12_000_000, 3)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    a.read(ours, chosen[1]).wait(30)
    assert (target == source[2_000_000:]).all()


def test_a_slice_chooses_as_a_list_does(a):
    values, random = np.arange(50, dtype="uint8"), np.random.default_rng(2)
    pages = a.register(values).pages(1)
    for _ in range(300):
        start, stop = (None if random.random() < 0.2 else random.integers(-60, 60) for _ in "ab")
        which = slice(start, stop, random.choice([1, 2, 7, -1, -3, 2**40]))
        assert len(pages[which]) == len(values[which])
        if len(copy := np.zeros_like(values[which])):
            a.read(copy, pages[which]).wait(30)
            assert (copy == values[which]).all()
