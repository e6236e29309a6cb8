"""NIXL's descriptor lists."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nixl._types import NIXL_ERR_NOT_FOUND, error_for, nixl_mem_t
from towline import _core

Descriptor = tuple[Any, ...]


class _List:
    """Has no length, so that like NIXL's it is true even when empty."""

    _WIDTH: ClassVar[int]
    __slots__ = ("_blocks",)

    def __init__(self, type: nixl_mem_t, descs: Any = None, *, init_size: int = 0) -> None:
        self._blocks = _core.list_create(type)
        if descs is None or isinstance(descs, int):
            _core.list_resize(self._blocks, descs or init_size)
        else:
            _core.list_add(self._blocks, descs, self._WIDTH)

    def getType(self) -> nixl_mem_t:
        return nixl_mem_t(_core.list_shape(self._blocks)[0])

    def descCount(self) -> int:
        return _core.list_shape(self._blocks)[1]

    def isEmpty(self) -> bool:
        return not self.descCount()

    def _checked(self, index: int) -> int:
        if not 0 <= index < self.descCount():
            raise IndexError(f"index {index} is out of range for {self.descCount()} descriptors")
        return index

    def __getitem__(self, index: int, /) -> Descriptor:
        return _core.list_get(self._blocks, self._checked(index))[: self._WIDTH]

    def __setitem__(self, index: int, desc: Descriptor, /) -> None:
        _core.list_set(self._blocks, self._checked(index), desc[: self._WIDTH], self._WIDTH)

    def __eq__(self, other: object, /) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return self._dump() == other._dump()

    def _dump(self) -> bytes:
        return _core.nx_pickle(self._blocks, self._WIDTH == 4)

    def addDesc(self, desc: Descriptor, /) -> None:
        _core.list_add(self._blocks, (desc[: self._WIDTH],), self._WIDTH)

    append = addDesc

    def remDesc(self, index: int, /) -> None:
        _core.list_remove(self._blocks, self._checked(index))

    def clear(self) -> None:
        _core.list_resize(self._blocks, 0)

    def print(self) -> None:
        print(f"{self.descCount()} descriptors of {self.getType().name}")
        for index in range(self.descCount()):
            print(" ", self[index])


class _LocalList(_List):
    __slots__ = ()

    def index(self, desc: Descriptor, /) -> int:
        for index in range(self.descCount()):
            if self[index][:3] == desc[:3]:
                return index
        raise error_for(NIXL_ERR_NOT_FOUND, f"{desc[:3]} is not in the list")

    def __getstate__(self) -> bytes:
        return self._dump()

    def __setstate__(self, state: bytes, /) -> None:
        self._blocks = _core.nx_unpickle(state, self._WIDTH == 4)


class nixlXferDList(_LocalList):
    """Of (address, length, device)."""

    __module__ = "nixl._bindings"  # where NIXL's own unpickling finds its class
    __slots__ = ()
    _WIDTH = 3


class nixlRegDList(_LocalList):
    """Of (address, length, device, metadata)."""

    __module__ = "nixl._bindings"
    _WIDTH = 4

    _storages: Sequence[tuple[Descriptor, Callable[[], Any]]] = ()
    """If it was made from tensors: each one's descriptor, and a weak reference to its storage."""

    def trim(self) -> nixlXferDList:
        """The same blocks without their metadata."""
        trimmed = nixlXferDList.__new__(nixlXferDList)
        trimmed._blocks = _core.list_trimmed(self._blocks)
        return trimmed


class nixlRemoteDList(_List):
    """Of (address, length, device, agent name)."""

    __slots__ = ()
    _WIDTH = 4

    def __getitem__(self, index: int, /) -> Descriptor:
        *block, name = super().__getitem__(index)
        return (*block, name.decode())


class _ListUnpickler(pickle.Unpickler):
    """Knows the two list classes and nothing else, so its input cannot make it run code."""

    def find_class(self, module: str, name: str, /) -> type[_LocalList]:
        package, _, rest = module.partition(".")
        if package in ("nixl", "nixl_cu12", "nixl_cu13", "nixl_rocm") and rest == "_bindings":
            for known in (nixlXferDList, nixlRegDList):
                if name == known.__name__:
                    return known
        raise pickle.UnpicklingError(f"{module}.{name} is not a descriptor list")


def unpickle(data: bytes) -> Any:
    return _ListUnpickler(io.BytesIO(data)).load()
