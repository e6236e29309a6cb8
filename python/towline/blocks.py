"""Registered regions, and the blocks within them that transfers move."""

from __future__ import annotations

import array
import copy
import operator
import struct
from typing import TYPE_CHECKING, Any

from towline import _core
from towline._torch import is_tensor
from towline._waiting import ProcessLock
from towline.errors import BadDataError, Error, InvalidError
from towline.memory import Extent

if TYPE_CHECKING:
    from typing_extensions import Self

    from towline.agent import Agent

# Then the metadata, then the serialised list.
_SHARED = struct.Struct("<8sQ")
_MAGIC, _RUNS = b"TOWBLKS2", 2
_LIST_FORMS = {b"TOWBLKS1": 0, _MAGIC: _RUNS}  # of towline/list.h

# The flags of towline/memory.h.
READ_ONLY, NO_PEER_READ, NO_PEER_WRITE, ADOPT = 1, 2, 4, 8
_DENIALS = {"rw": 0, "r": NO_PEER_WRITE, "w": NO_PEER_READ, "": NO_PEER_READ | NO_PEER_WRITE}
_RIGHTS = {"read": "r", "write": "w", "both": "rw", "readwrite": "rw", "wr": "rw", "none": ""}


def denials_of(peers: str) -> int:
    word = "".join(filter(str.isalnum, peers.lower()))
    try:
        return _DENIALS[_RIGHTS.get(word, word)]
    except KeyError:
        raise InvalidError(f'peers is "read", "write", "both" or "none", not {peers!r}') from None


def make_list(memory_type: int, rows: Any) -> _core.Handle:
    """From rows of (address, length, device), each optionally followed by a stride and a count."""
    blocks = _core.list_create(memory_type)
    rows = rows.numpy() if is_tensor(rows) else rows
    if len(rows):
        width = rows.shape[-1] if hasattr(rows, "shape") else len(rows[0])
        _core.list_add(blocks, rows, 5 if width == 5 else 3)
    return blocks


def split_shared(shared: bytes) -> tuple[bytes, _core.Handle]:
    """The metadata and the list that Blocks.share() joined."""
    form = _LIST_FORMS.get(bytes(shared[: len(_MAGIC)]))
    if len(shared) < _SHARED.size or form is None:
        raise BadDataError("these bytes did not come from Blocks.share() or Tensors.share()")
    end = _SHARED.size + _SHARED.unpack_from(shared)[1]
    return shared[_SHARED.size : end], _core.list_load(bytes(shared[end:]), form)


class Blocks:
    """A sequence of blocks of one agent, checked once against its regions.

    Index it with an int, a slice, or a list or array of ints to choose some for a transfer.
    """

    def __init__(
        self,
        agent: Agent,
        peer: str | None,
        blocks: _core.Handle,
        prepared: _core.Handle | None = None,
        regions: _core.Handle | None = None,
    ) -> None:
        self.peer = peer
        """The agent that owns them, or None for our own."""
        self._agent = agent
        self._list: _core.Handle | None = blocks  # a choice has none
        self._regions = regions
        self._prepared = prepared or _core.prepare(agent._handle, peer, blocks)
        self._count = _core.list_shape(blocks)[1]
        self._indices: memoryview | None = None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, which: Any) -> Self:
        if self._list is None:
            raise InvalidError("a choice of blocks cannot be indexed again")
        which = which.numpy() if is_tensor(which) else which
        first = which[0] if isinstance(which, list | tuple) and which else which
        if which is None or isinstance(first, bool) or str(getattr(first, "dtype", "")) == "bool":
            raise TypeError("blocks are chosen by integers, not by None or a mask")
        chosen = copy.copy(self)
        chosen._list = None
        if isinstance(which, slice):
            which = range(self._count)[which]
        elif hasattr(which, "__index__") and not getattr(which, "ndim", 0):
            which = [range(self._count)[operator.index(which)]]
        if isinstance(which, range) and which and min(which[0], which[-1]) >= 0:
            chosen._count = len(which)
            if which.step > 0 and which[-1] < self._count:
                chosen._prepared = _core.prepared_slice(
                    self._prepared, which.start, len(which), min(which.step, self._count)
                )
                return chosen
            if which.start < self._count and which.step < 0:
                which = array.array("I", which)  # without an object for each
        chosen._indices = memoryview(_core.pack_indices(which)).cast("I")
        chosen._count = len(chosen._indices)
        return chosen

    def __repr__(self) -> str:
        return f"<{self._count} blocks of {self.peer or self._agent.name!r}>"

    def share(self) -> bytes:
        """Bytes for another agent's attach(), which give it the regions that hold these blocks.

        They hold this agent's secret, so guard them.
        """
        if self.peer is not None or self._list is None:
            raise InvalidError("only a whole sequence of the agent's own blocks can be shared")
        regions = self._regions or _core.prepared_regions(self._prepared)
        metadata = _core.metadata_export(self._agent._handle, regions)
        blocks = _core.list_dump(self._list, _RUNS)
        return _SHARED.pack(_MAGIC, len(metadata)) + metadata + blocks


def borrow(agent: Agent, extent: Extent, remote: Blocks) -> Blocks:
    """Unregistered memory, cut into as many blocks as `remote` has."""
    count = len(remote)
    if not count or extent.size % count:
        raise InvalidError(f"{extent.size} bytes cannot be cut into {count} equal blocks")
    size = extent.size // count
    blocks = make_list(extent.memory_type, [(extent.address, size, extent.device, size, count)])
    return Blocks(agent, None, blocks, _core.prepare_unregistered(blocks, remote._prepared))


class Region:
    """Registered memory. It keeps its buffer alive until it or its agent is closed."""

    def __init__(self, agent: Agent, extent: Extent, flags: int, adopt: bool) -> None:
        flags |= READ_ONLY if extent.read_only else 0
        self.address, self.size = extent.address, extent.size
        self._agent = agent
        self._extent = extent._replace(keeper=None)
        self._closing = ProcessLock()
        self._list = make_list(extent.memory_type, [(extent.address, extent.size, extent.device)])
        self._key = extent.address, extent.size, flags
        with agent._registering:
            # Deregistration goes by range, so it could not tell these two apart.
            if any(
                agent._ranges[self._key[0], self._key[1], other]
                for other in range(8)
                if other != flags
            ):
                raise InvalidError(
                    "this range is registered with other rights, such as read-only and writable"
                )
            # First, since Ctrl-C can strike as the call returns.
            agent._kept[self._list] = extent
            try:
                _core.register(agent._handle, self._list, flags | (ADOPT if adopt else 0))
            except Error:
                agent._kept.pop(self._list, None)
                raise
            agent._ranges[self._key] += 1

    def pages(self, size: int | None = None) -> Blocks:
        """The region cut into blocks of `size` bytes.

        By default each index of an array's first dimension is a page; a flat buffer is one page.
        """
        size = self.size // self._extent.rows if size is None else size
        if size <= 0 or self.size % size:
            raise InvalidError(f"{self.size} bytes are not a whole number of pages of {size}")
        row = (self.address, size, self._extent.device, size, self.size // size)
        blocks = make_list(self._extent.memory_type, [row])
        return Blocks(self._agent, None, blocks, regions=self._list)

    def close(self) -> None:
        """Deregisters, after which nobody touches the memory.

        StalledError means that a frozen peer still may; the region stays open, so try again.
        """
        agent = self._agent
        with self._closing:
            if self._list in agent._kept:
                _core.deregister(agent._handle, self._list)
                with agent._registering:
                    agent._kept.pop(self._list, None)
                    agent._ranges[self._key] -= 1
                    if agent._ranges[self._key] <= 0:
                        del agent._ranges[self._key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
