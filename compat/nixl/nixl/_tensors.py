"""The torch tensors that an agent has registered.

Their memory must stay while peers can reach it. But some callers register temporary tensors and
never deregister them, so a tensor that nothing else refers to is deregistered here and let go.

The records share the lock of the holds, which a forked child gets afresh. It is never held while
the library is called, since a deregistration may wait for a peer. A collection may deregister
between any two steps, even under the lock, so no step counts on what the one before it saw.
"""

from collections import Counter
from collections.abc import Iterable

from nixl._lists import Descriptor, nixlRegDList
from nixl._types import nixl_mem_t, nixlNotFoundError
from towline import _core, _torch
from towline._torch import Hold

Key = tuple[nixl_mem_t, Descriptor]


class Tensors:
    def __init__(self) -> None:
        self._held: dict[Key, tuple[Hold, ...]] = {}  # one for each registration
        self._unchecked: list[Key] = []  # the rest of this round through them
        self._let_go: Counter[Key] = Counter()  # registrations that the caller may yet undo

    def register(self, agent: _core.Handle, descs: nixlRegDList, backends: int) -> int:
        kind = descs.getType()
        holds = [
            ((kind, row), Hold(storage))
            for row, reference in descs._storages
            if row[1] and (storage := reference()) is not None
        ]
        self._let_unused_go(agent, 2 * len(holds) + 16)
        state = _core.nx_registration(agent, descs._blocks, backends, True)
        with _torch.lock:
            for key, hold in holds:
                self._add_hold(key, hold)
        return state

    def deregister(self, agent: _core.Handle, descs: nixlRegDList, backends: int) -> int:
        """A tensor's address is soon used again, so a row stands for one that was let go only if
        it was made from that tensor, or if it is not registered now."""
        if not self._held and not self._let_go:
            return _core.nx_registration(agent, descs._blocks, backends, False)
        kind = descs.getType()
        asked = Counter((kind, descs[index][:3]) for index in range(descs.descCount()))
        freed = Counter((kind, row) for row, reference in descs._storages if reference() is None)
        gone = asked & freed & self._let_go
        try:
            state = _remove(agent, kind, (asked - gone).elements(), backends)
        except nixlNotFoundError:
            tried, gone = gone, asked & self._let_go
            if gone == tried:
                raise
            state = _remove(agent, kind, (asked - gone).elements(), backends)
        with _torch.lock:
            for key, count in gone.items():
                self._count_as_let_go(key, -count)
            for key, count in (asked - gone).items():
                self._drop_holds(key, count)
        return state

    def _let_unused_go(self, agent: _core.Handle, most: int) -> None:
        """Checks more tensors than a call adds, so that the unused ones cannot pile up."""
        with _torch.lock:
            self._unchecked = self._unchecked or list(self._held)
            keys = self._unchecked[-most:]
            del self._unchecked[-most:]
        for key in keys:
            while hold := self._take_if_unused(key):
                if not self._remove_taken(agent, key, hold):
                    return

    def _take_if_unused(self, key: Key) -> Hold | None:
        with _torch.lock:
            holds = self._held.get(key)
            if not holds or not holds[0].is_all_that_is_left():
                return None
            self._drop_holds(key, 1)
            self._count_as_let_go(key, 1)
            return holds[0]

    def _remove_taken(self, agent: _core.Handle, key: Key, hold: Hold) -> bool:
        """A failure is not the caller's. The tensor then stays, as a peer may still reach it."""
        try:
            _remove(agent, key[0], [key], 0)
        except BaseException as error:
            with _torch.lock:
                self._count_as_let_go(key, -1)
                if not isinstance(error, nixlNotFoundError):  # else the caller came first
                    self._add_hold(key, hold)
            if not isinstance(error, Exception):
                raise
            return False
        return True

    def _add_hold(self, key: Key, hold: Hold) -> None:
        self._held[key] = (*self._held.get(key, ()), hold)

    def _drop_holds(self, key: Key, count: int) -> None:
        if rest := self._held.get(key, ())[count:]:
            self._held[key] = rest
        else:
            self._held.pop(key, None)

    def _count_as_let_go(self, key: Key, change: int) -> None:
        if (count := self._let_go[key] + change) > 0:
            self._let_go[key] = count
        else:
            self._let_go.pop(key, None)


def _remove(agent: _core.Handle, kind: nixl_mem_t, keys: Iterable[Key], backends: int) -> int:
    rows = nixlRegDList(kind, [(*row, "") for _, row in keys])
    return _core.nx_registration(agent, rows._blocks, backends, False)
