"""Finding the memory, strides and dtype of a tensor from any framework."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from towline import _core
from towline._torch import Hold, flaw_of, is_tensor
from towline.errors import InvalidError
from towline.memory import CUDA, HOST, hold_owners


class View(NamedTuple):
    """Its memory stays where it is for as long as `keeper` is held. Strides are in bytes."""

    keeper: object
    address: int
    dtype: str
    item_size: int
    shape: Sequence[int]
    strides: Sequence[int]
    read_only: bool = False
    memory_type: int = HOST
    device: int = 0


# Dtypes have the names that torch and NumPy give them. These tables are by DLPack's codes, and by
# the letters of a buffer's format.
_SIZED_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8_KINDS = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMED_KINDS = {6: "bool", 17: "float4_e2m1fn"} | {
    code: f"float8_{kind}" for code, kind in enumerate(_FLOAT8_KINDS, 7)
}
_FORMAT_KINDS = {
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQNc", "uint"),
    **dict.fromkeys("efd", "float"),
    **dict.fromkeys(("Zf", "Zd"), "complex"),
}

# DLPack's devices: the CPU, CUDA, pinned host memory and managed memory. Then two of its flags.
_DLPACK_MEMORY = {1: HOST, 2: CUDA, 3: HOST, 13: CUDA}
_READ_ONLY, _IS_COPY = 1, 2


def _of_torch(tensor: Any) -> View:
    if flaw := flaw_of(tensor, any_strides=True):
        raise InvalidError(f"it {flaw}")
    size = tensor.element_size()
    return View(
        Hold(tensor.untyped_storage()),
        tensor.data_ptr(),
        str(tensor.dtype).removeprefix("torch."),
        size,
        tensor.shape,
        [stride * size for stride in tensor.stride()],
        memory_type=CUDA if tensor.is_cuda else HOST,
        device=max(tensor.get_device(), 0),
    )


def _of_array(array: Any) -> View:
    """Neither protocol carries all of NumPy's dtypes, such as bfloat16 from ml_dtypes."""
    keeper = array, hold_owners(array)
    address, read_only = array.__array_interface__["data"]
    dtype = str(array.dtype)
    return View(keeper, address, dtype, array.itemsize, array.shape, array.strides, read_only)


def _of_dlpack(tensor: Any) -> View:
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # it is older than those arguments
        capsule = tensor.__dlpack__()
    address, (device_type, device), (code, bits, lanes), shape, strides, flags = (
        _core.dlpack_describe(capsule)
    )
    if device_type not in _DLPACK_MEMORY:
        raise InvalidError(f"it is on DLPack's device type {device_type}, not the host or CUDA")
    if flags & _IS_COPY:
        raise InvalidError("DLPack gave a copy of it")
    if bits * lanes % 8:
        raise InvalidError(f"its elements have {bits * lanes} bits; view it as bytes")
    dtype = _NAMED_KINDS.get(code) or f"{_SIZED_KINDS.get(code, f'dlpack{code}_')}{bits}"
    size, memory_type = bits * lanes // 8, _DLPACK_MEMORY[device_type]
    if strides is None:
        strides = tuple(math.prod(shape[index + 1 :]) for index in range(len(shape)))
    return View(
        (tensor, capsule),
        address,
        dtype if lanes == 1 else f"{dtype}_x{lanes}",
        size,
        shape,
        [stride * size for stride in strides],
        bool(flags & _READ_ONLY),
        memory_type,
        device if memory_type == CUDA else 0,
    )


def _of_buffer(buffer: Any) -> View:
    try:
        view = memoryview(buffer)
    except TypeError:
        kind = type(buffer).__name__
        raise InvalidError(f"a {kind} has neither DLPack nor the buffer protocol") from None
    letters = view.format.lstrip("@=<")
    kind = _FORMAT_KINDS.get(letters, "")
    return View(
        (view, hold_owners(buffer)),
        _core.buffer_address(view),
        f"{kind}{8 * view.itemsize}" if kind else "bool" if letters == "?" else view.format,
        view.itemsize,
        view.shape or (),
        view.strides or (),
        view.readonly,
    )


def view_of(tensor: Any) -> View:
    numpy = sys.modules.get("numpy")
    if is_tensor(tensor):
        return _of_torch(tensor)
    if numpy and isinstance(tensor, numpy.ndarray):
        return _of_array(tensor)
    return _of_dlpack(tensor) if hasattr(tensor, "__dlpack__") else _of_buffer(tensor)
