"""The torch tensors that an agent has registered.

Their memory must stay while peers can reach it. But some callers register temporary tensors and
never deregister them, so a tensor that nothing else refers to is deregistered here and let go.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable

from nixl._lists import Descriptor, nixlRegDList
from nixl._types import nixl_mem_t
from towline import _core
from towline._torch import Hold

Key = tuple[nixl_mem_t, Descriptor]


class Tensors:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # a collection may deregister in the middle of a call
        self._held: OrderedDict[Key, list[Hold]] = OrderedDict()  # least recently checked first
        self._let_go: Counter[Key] = Counter()  # registrations that the caller may yet undo

    def register(self, agent: _core.Handle, descs: nixlRegDList, backends: int) -> int:
        kind = descs.getType()
        holds = [
            ((kind, row), Hold(storage))
            for row, reference in descs._storages
            if (storage := reference()) is not None
        ]
        with self._lock:
            self._let_unused_go(agent, 2 * len(holds) + 16)
            state = _core.nx_registration(agent, descs._blocks, backends, True)
            for key, hold in holds:
                self._held.setdefault(key, []).append(hold)
        return state

    def deregister(self, agent: _core.Handle, descs: nixlRegDList, backends: int) -> int:
        if not self._held and not self._let_go:
            return _core.nx_registration(agent, descs._blocks, backends, False)
        kind = descs.getType()
        asked = Counter((kind, descs[index][:3]) for index in range(descs.descCount()))
        with self._lock:
            gone = Counter({key: min(count, self._let_go[key]) for key, count in asked.items()})
            state = _remove(agent, kind, (asked - gone).elements(), backends)
            for key in gone.elements():
                self._let_go[key] -= 1
                if not self._let_go[key]:
                    del self._let_go[key]
            for key in (asked - gone).elements():
                if len(holds := self._held.get(key, [])) > 1:
                    holds.pop()
                else:
                    self._held.pop(key, None)
        return state

    def _let_unused_go(self, agent: _core.Handle, most: int) -> None:
        """Checks more tensors than a call adds, so that the unused ones cannot pile up."""
        for _ in range(min(most, len(self._held))):
            key, holds = next(iter(self._held.items()))
            self._held.move_to_end(key)
            if holds[0].is_all_that_is_left():
                _remove(agent, key[0], [key] * len(holds), 0)
                self._let_go[key] += len(holds)
                del self._held[key]


def _remove(agent: _core.Handle, kind: nixl_mem_t, keys: Iterable[Key], backends: int) -> int:
    rows = nixlRegDList(kind, [(*row, "") for _, row in keys])
    return _core.nx_registration(agent, rows._blocks, backends, False)
