"""Allocating memory that peers can map, and finding the memory of other objects."""

import math
import re
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from towline import _core
from towline._torch import Hold, check_tensor, is_tensor
from towline.errors import InvalidError

HOST, CUDA = 0, 1

# In a buffer's format: the names of fields, and the codes of objects, C strings and pointers.
_FIELD_NAME = re.compile(":[^:]*:")
_REFERENCE = re.compile("[Oz&X]|Z(?![efdg])")


def alloc(size: int) -> memoryview:
    """Zeroed bytes that peers on this host copy to and from at the speed of memory."""
    return memoryview(_core.alloc(size))


def zeros(shape: int | Sequence[int], dtype: Any = "uint8") -> Any:
    """A NumPy array in such memory, or a torch tensor if `dtype` is one of torch's."""
    dimensions = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    count = math.prod(dimensions)
    torch = sys.modules.get("torch")
    if torch and isinstance(dtype, torch.dtype):
        return torch.frombuffer(alloc(count * dtype.itemsize), dtype=dtype).view(dimensions)
    import numpy

    return numpy.frombuffer(alloc(count * numpy.dtype(dtype).itemsize), dtype).reshape(dimensions)


class Extent(NamedTuple):
    """Where an object's bytes are. They stay there for as long as `keeper` is held."""

    keeper: object
    address: int
    size: int
    rows: int = 1
    read_only: bool = False
    memory_type: int = HOST
    device: int = 0


def hold_owners(buffer: Any) -> list[object]:
    """Checks a buffer and each object whose memory it borrows, and keeps those from freeing it."""
    numpy, masked = sys.modules.get("numpy"), sys.modules.get("numpy.ma")
    if masked and isinstance(buffer, masked.MaskedArray):
        raise InvalidError("a masked array's mask is not in its bytes; use its data and its mask")
    holds: list[object] = []
    owner = buffer
    while owner is not None:
        if numpy and isinstance(owner, numpy.ndarray):
            # NumPy does not resize an array that has a weak reference, whatever `refcheck` says.
            holds.append(weakref.ref(owner))
            refers, owner = owner.dtype.hasobject, owner.base
        elif is_tensor(owner):
            holds.append(Hold(owner.untyped_storage()))
            break
        else:
            try:
                view = memoryview(owner)
            except (TypeError, ValueError):  # it only keeps the memory alive
                break
            holds.append(view)
            refers = bool(_REFERENCE.search(_FIELD_NAME.sub("", view.format)))
            owner = view.obj if isinstance(owner, memoryview) else None
        if refers:
            raise InvalidError("the buffer holds references to objects, and not their values")
    return holds


def extent_of(buffer: Any) -> Extent:
    """Refuses an object whose values are not exactly one range of bytes."""
    if is_tensor(buffer):
        check_tensor(buffer)
        return Extent(
            Hold(buffer.untyped_storage()),
            buffer.data_ptr(),
            buffer.numel() * buffer.element_size(),
            rows=len(buffer) if buffer.dim() > 1 else 1,
            memory_type=CUDA if buffer.is_cuda else HOST,
            device=max(buffer.get_device(), 0),
        )
    holds = hold_owners(buffer)
    try:
        view, address, size, rows, read_only = _core.hold_buffer(buffer)
    except (BufferError, ValueError) as error:
        raise InvalidError(f"only a C-contiguous buffer can be registered: {error}") from None
    return Extent((view, holds), address, size, rows, read_only)


class Loan:
    """An unregistered buffer that a transfer uses.

    A tensor's storage is held only while the transfer runs, so that it can be resized afterwards.
    """

    def __init__(self, buffer: Any) -> None:
        self.extent = extent_of(buffer)
        self._storage = buffer.untyped_storage() if is_tensor(buffer) else None
        if self._storage is not None:
            self.extent = self.extent._replace(keeper=None)
            self._place = self._storage.data_ptr(), self._storage.nbytes()

    def hold(self) -> object:
        """The bytes stay where they are for as long as the result is kept."""
        if self._storage is None:
            return self.extent.keeper
        hold = Hold(self._storage)
        if (self._storage.data_ptr(), self._storage.nbytes()) == self._place:
            return hold
        del hold
        raise InvalidError("the tensor's storage has been resized since the transfer was made")
