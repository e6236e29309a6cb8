"""Noticing that a torch tensor has been given other storage, as by `p.data = p.data * 2`.

torch has no hook for that, and a peer's pull must not wait for this process's GIL. So each tensor
gets witnesses: words in torch's C++ objects, with the values that they keep until then. The agent's
workers read those when a peer asks.
"""

import bisect
import ctypes
import functools
import gc
import operator
import struct
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from towline._dtensor import is_dtensor, local_of
from towline.errors import InvalidError

_WITNESS = struct.Struct("4Q")  # the word's address, a mask, and the least and most that it may be
_ALL, _LOW_HALF = 2**64 - 1, 2**32 - 1
_address_of = operator.methodcaller("data_ptr")


class _Offsets(NamedTuple):
    storage: int
    """In a tensor's C++ object, as is `storage_offset`."""
    storage_offset: int
    uses: int
    """In a storage's."""


@functools.cache
def _offsets() -> _Offsets:
    """Finds the words in a sample whose values are known."""
    torch, start = sys.modules["torch"], 0x1357
    whole = torch.empty(start + 1, dtype=torch.uint8, device="cpu")
    views = [whole[start:] for _ in range(41)]
    storage = whole.untyped_storage()
    in_tensor = struct.unpack("22Q", ctypes.string_at(views[0]._cdata, 22 * 8))
    in_storage = struct.unpack("4Q", ctypes.string_at(storage._cdata, 4 * 8))
    try:
        return _Offsets(
            8 * in_tensor.index(storage._cdata),
            8 * in_tensor.index(start),
            8 * [word & _LOW_HALF for word in in_storage].index(_uses_of(storage)),
        )
    except ValueError:
        raise InvalidError(
            f"Towline cannot tell when a tensor of torch {torch.__version__} gets other storage; "
            "pass it by DLPack, or its numpy()"
        ) from None


def _uses_of(storage: Any) -> int:
    uses: int = sys.modules["torch"]._C._storage_Use_Count(storage._cdata)
    return uses


def _witnesses_of(tensor: Any) -> bytes:
    offsets, storage, start = _offsets(), tensor.untyped_storage()._cdata, tensor.storage_offset()
    return _WITNESS.pack(tensor._cdata + offsets.storage, _ALL, storage, storage) + _WITNESS.pack(
        tensor._cdata + offsets.storage_offset, _ALL, start, start
    )


def _base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _tensors_of_modules(storages: set[int]) -> dict[int, list[Any]]:
    """The parameters and buffers that are in these storages, by storage and in order of address."""
    torch, objects = sys.modules["torch"], gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, torch.nn.Module)}
    found: dict[int, list[Any]] = defaultdict(list)
    for members in (vars(one) for one in objects if type(one) in kinds):
        held = *members.get("_parameters", {}).values(), *members.get("_buffers", {}).values()
        for tensor in map(local_of, held):
            if tensor is None or torch.nn.parameter.is_lazy(tensor):
                continue
            if torch._C._has_storage(tensor) and tensor.untyped_storage()._cdata in storages:
                found[tensor.untyped_storage()._cdata].append(tensor)
    return {storage: sorted(tensors, key=_address_of) for storage, tensors in found.items()}


def _origin_of(tensor: Any, candidates: list[Any]) -> Any:
    """The candidate in which the tensor starts, or None."""
    at = bisect.bisect_right(candidates, tensor.data_ptr(), key=_address_of)
    for origin in candidates[max(at - 1, 0) : at]:
        if tensor.data_ptr() < origin.data_ptr() + origin.nbytes:
            return origin
    return None


def witness(given: Mapping[str, Any]) -> tuple[dict[str, bytes], list[object]]:
    """The witnesses of torch tensors that have elements, and what keeps those words allocated.

    The tensors of a state_dict() only alias those of the model, and stay as they are when those
    change. So a tensor that a module has too is watched there, through a weak reference. The word
    for its storage then also changes when the module lets it go.
    """
    if not given:
        return {}, []
    torch, tensors = sys.modules["torch"], {name: local_of(one) for name, one in given.items()}
    storages = {name: tensor.untyped_storage() for name, tensor in tensors.items()}
    distinct = {
        (storages[name]._cdata, one._cdata)
        for name, tensor in tensors.items()
        for one in (tensor, _base_of(tensor))
    }
    known = Counter(storage for storage, _ in distinct)  # the storage's own object is one more
    aliased = {one._cdata for one in storages.values() if _uses_of(one) > known[one._cdata] + 1}
    in_doubt = aliased | {
        storages[name]._cdata
        for name, one in given.items()
        if is_dtensor(one) or isinstance(_base_of(one), torch.nn.Parameter)
    }
    of_modules = _tensors_of_modules(in_doubt) if in_doubt else {}

    witnesses: dict[str, bytes] = {}
    keepers: list[object] = []
    for name, tensor in tensors.items():
        storage, base = storages[name]._cdata, _base_of(tensor)
        if (origin := _origin_of(tensor, of_modules.get(storage, []))) is not None:
            keepers.append(torch._C._WeakTensorRef(origin))
            witnesses[name] = _witnesses_of(origin)
            continue
        keepers += tensor, torch._C._WeakTensorRef(tensor), torch._C._WeakTensorRef(base)
        witnesses[name] = _witnesses_of(tensor)
        if base is not tensor and base.untyped_storage()._cdata == storage:
            witnesses[name] += _witnesses_of(base)[: _WITNESS.size]
        if storage in aliased and gc.get_freeze_count():  # its module may be hidden
            address = storage + _offsets().uses
            witnesses[name] += _WITNESS.pack(address, _LOW_HALF, known[storage] + 2, _LOW_HALF)
    return witnesses, keepers
