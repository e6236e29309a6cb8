"""Descriptor lists from tuples, arrays and tensors."""

import weakref
from collections.abc import Mapping
from typing import Any

from nixl._lists import _List, nixlRegDList, nixlRemoteDList, nixlXferDList
from nixl._types import DRAM_SEG, VRAM_SEG, nixl_mem_t
from nixl.logging import get_logger
from towline import InvalidError, _core
from towline._torch import check_tensor, is_tensor

_logger = get_logger("api")


class _Unusable(Exception):
    pass


def _from_tensors(kind: type[_List], tensors: Any) -> _List:
    if any(tensor.device != tensors[0].device for tensor in tensors):
        raise _Unusable("tensors must be on one device")
    for tensor in tensors:
        check_tensor(tensor)
    device, rest = tensors[0].get_device(), ("",) * (kind._WIDTH - 3)
    rows = [
        (one.data_ptr(), one.numel() * one.element_size(), max(device, 0), *rest) for one in tensors
    ]
    made = kind(DRAM_SEG if device < 0 else VRAM_SEG, rows)
    if isinstance(made, nixlRegDList):
        made._storages = [
            (row[:3], weakref.ref(tensor.untyped_storage()))
            for row, tensor in zip(rows, tensors, strict=True)
        ]
    return made


def _convert(
    kind: type[_List], descs: Any, mem_type: str | None, types: Mapping[str, nixl_mem_t]
) -> _List:
    if isinstance(descs, nixlXferDList | nixlRegDList):
        raise _Unusable(f"this is a {type(descs).__name__}")
    if hasattr(descs, "strides") and kind is not nixlRemoteDList:
        if descs.shape[1:] != (3,):
            raise _Unusable(f"the array's shape is {descs.shape}, not (N, 3)")
    elif kind is not nixlRemoteDList and (is_tensor(descs) or is_tensor(descs[0])):
        return _from_tensors(kind, [descs] if is_tensor(descs) else descs)
    elif not isinstance(descs[0], tuple) or len(descs[0]) != kind._WIDTH:
        raise _Unusable(f"{descs[0]!r} is not a tuple of {kind._WIDTH} elements")
    if mem_type is None:
        raise _Unusable("only tensors can do without a mem_type")
    return kind(types[mem_type], descs)


def make_descriptors(
    kind: type[_List], descs: Any, mem_type: str | None, types: Mapping[str, nixl_mem_t]
) -> Any:
    """As in NIXL, what cannot be converted is logged and gives None."""
    first = descs[0] if type(descs) is list and descs else None
    if mem_type and type(first) is tuple and len(first) == kind._WIDTH:  # the usual call
        made = object.__new__(kind)  # __init__ would take two calls into C
        made._blocks = _core.list_of(types[mem_type], descs, kind._WIDTH)
        return made
    try:
        return descs if isinstance(descs, kind) else _convert(kind, descs, mem_type, types)
    except (_Unusable, InvalidError) as error:
        _logger.error("cannot make a %s: %s", kind.__name__, error)
        return None
