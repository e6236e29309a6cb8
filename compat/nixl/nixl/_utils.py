"""Raw memory for NIXL's examples and tests."""

import ctypes as _ctypes

_PAGE = 4096
_libc = _ctypes.CDLL(None)
_libc.aligned_alloc.argtypes = [_ctypes.c_size_t, _ctypes.c_size_t]
_libc.aligned_alloc.restype = _ctypes.c_void_p
_libc.free.argtypes = [_ctypes.c_void_p]


def malloc_passthru(size: int, /) -> int:
    """The address of `size` page-aligned bytes."""
    address: int | None = _libc.aligned_alloc(_PAGE, size)
    if address is None:
        raise MemoryError(f"cannot allocate {size} bytes")
    return address


def free_passthru(address: int, /) -> None:
    _libc.free(address)


def ba_buf(address: int, size: int, /) -> None:
    """Fills memory with the byte 0xba."""
    _ctypes.memset(address, 0xBA, size)


def verify_transfer(first: int, second: int, size: int, /) -> None:
    if _ctypes.string_at(first, size) != _ctypes.string_at(second, size):
        raise AssertionError(f"the {size} bytes at {first:#x} and {second:#x} differ")
