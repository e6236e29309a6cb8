"""Allocating memory that peers can map, and finding the memory of other objects."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from towline import _core
from towline.errors import InvalidError

HOST, CUDA = 0, 1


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


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


class Extent(NamedTuple):
    """Where an object's bytes are. They stay there for as long as `keeper` is held."""

    keeper: object
    address: int
    size: int
    rows: int = 1
    read_only: bool = False
    memory_type: int = HOST
    device: int = 0


def extent_of(buffer: Any) -> Extent:
    if not is_tensor(buffer):
        try:
            return Extent(*_core.hold_buffer(buffer))
        except (BufferError, ValueError) as error:
            raise InvalidError(f"only a C-contiguous buffer can be registered: {error}") from None
    if not buffer.is_contiguous():
        raise InvalidError("only a contiguous tensor can be registered")
    if buffer.device.type not in ("cpu", "cuda"):
        raise InvalidError(f"a tensor on {buffer.device} cannot be registered")
    return Extent(
        buffer.untyped_storage(),
        buffer.data_ptr(),
        buffer.numel() * buffer.element_size(),
        rows=len(buffer) if buffer.dim() > 1 else 1,
        memory_type=CUDA if buffer.is_cuda else HOST,
        device=max(buffer.get_device(), 0),
    )
