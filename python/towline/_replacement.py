"""Noticing that a torch tensor has been given other storage, as by `p.data = p.data * 2`.

torch has no hook for that, and a peer's pull must not wait for this process's GIL. So each tensor
gets witnesses: words in torch's C++ objects, with the values that they keep until then. The agent's
workers read those when a peer asks.
"""

import bisect
import ctypes
import functools
import itertools
import struct
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from towline._dtensor import is_dtensor, local_of
from towline._modules import Member, binding_of, members_in
from towline.errors import InvalidError

_INLINE_RANK = 5  # torch keeps the strides of a larger one elsewhere


class _Offsets(NamedTuple):
    """In a tensor's C++ object."""

    storage: int
    storage_offset: int
    strides: int


@functools.cache
def _offsets() -> _Offsets:
    """Finds the words in a sample whose values are known."""
    torch, start, stride = sys.modules["torch"], 0x1357, 0x246
    whole = torch.empty(start + stride + 1, dtype=torch.uint8, device="cpu")
    sample = whole[start::stride]
    words = struct.unpack("22Q", ctypes.string_at(sample._cdata, 22 * 8))
    try:
        return _Offsets(
            *(8 * words.index(one) for one in (whole.untyped_storage()._cdata, start, stride))
        )
    except ValueError:
        raise InvalidError(
            f"Towline cannot tell when a tensor of torch {torch.__version__} gets other storage; "
            "pass it by DLPack, or its numpy()"
        ) from None


def _witnesses_of(tensor: Any) -> list[int]:
    """The address and the value of each word, the storage's first."""
    offsets, address = _offsets(), tensor._cdata
    found = [address + offsets.storage, tensor.untyped_storage()._cdata]
    found += address + offsets.storage_offset, tensor.storage_offset()
    for at, stride in enumerate(tensor.stride() if tensor.dim() <= _INLINE_RANK else ()):
        found += address + offsets.strides + 8 * at, stride
    return found


def _base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _end_of(tensor: Any) -> int:
    last = sum((size - 1) * tensor.stride(at) for at, size in enumerate(tensor.shape))
    return int(tensor.data_ptr() + (last + 1) * tensor.element_size() * bool(tensor.numel()))


class _Members:
    """Those of one storage, in order of address."""

    def __init__(self, members: list[Member]) -> None:
        self._members = sorted(members, key=lambda member: member.tensor.data_ptr())
        self._starts = [member.tensor.data_ptr() for member in self._members]
        self._ends = [_end_of(member.tensor) for member in self._members]
        self._furthest = list(itertools.accumulate(self._ends, max))

    def _around(self, address: int) -> Iterator[Member]:
        first = bisect.bisect_right(self._furthest, address)
        for at in range(first, bisect.bisect_right(self._starts, address)):
            if address < self._ends[at]:
                yield self._members[at]

    def origins_of(self, tensor: Any) -> list[Member]:
        """Those that the tensor is, or is a view of. Failing that, any that it may stand for."""
        around = list(self._around(tensor.data_ptr()))
        identities = tensor._cdata, _base_of(tensor)._cdata
        return [member for member in around if member.tensor._cdata in identities] or around


def _may_be_a_models(given: Mapping[str, Any], tensors: Mapping[str, Any]) -> bool:
    """Whether one is a parameter or has an alias. If not, the slow search for modules is spared."""
    torch = sys.modules["torch"]
    storages = {name: tensor.untyped_storage() for name, tensor in tensors.items()}
    distinct = {
        (storages[name]._cdata, one._cdata)
        for name, tensor in tensors.items()
        for one in (tensor, _base_of(tensor))
    }
    known = Counter(storage for storage, _ in distinct)  # the storage's own object is one more
    return any(
        torch._C._storage_Use_Count(storage._cdata) > known[storage._cdata] + 1
        or is_dtensor(given[name])
        or isinstance(_base_of(given[name]), torch.nn.Parameter)
        for name, storage in storages.items()
    )


def witness(given: Mapping[str, Any]) -> tuple[dict[str, bytes], list[object]]:
    """The witnesses of torch tensors that have elements, and what keeps those words allocated.

    The tensors of a state_dict() only alias those of the model, and stay as they are when those
    change. So a tensor that a module has too is also watched there, through a weak reference. The
    word for its storage then changes as well when the module lets it go.
    """
    if not given:
        return {}, []
    weakly = sys.modules["torch"]._C._WeakTensorRef
    tensors = {name: local_of(one) for name, one in given.items()}
    storages = {tensor.untyped_storage()._cdata for tensor in tensors.values()}
    found = members_in(storages) if _may_be_a_models(given, tensors) else {}
    members = {storage: _Members(some) for storage, some in found.items()}

    witnesses: dict[str, bytes] = {}
    keepers: list[object] = []
    for name, tensor in tensors.items():
        storage, base = tensor.untyped_storage()._cdata, _base_of(tensor)
        origins = members[storage].origins_of(tensor) if storage in members else []
        words: list[int] = []
        for origin in origins:
            binding = binding_of(origin)
            keepers += weakly(origin.tensor), binding
            words += _witnesses_of(origin.tensor)
            words += ctypes.addressof(binding.word), origin.tensor._cdata
        if all(origin.tensor._cdata != tensor._cdata for origin in origins):
            keepers += tensor, weakly(tensor), weakly(base)
            words += _witnesses_of(tensor)
            if base is not tensor and base.untyped_storage()._cdata == storage:
                words += _witnesses_of(base)[:2]
        witnesses[name] = struct.pack(f"{len(words)}Q", *words)
    return witnesses, keepers
