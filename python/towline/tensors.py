"""Sets of named tensors: our own, and those that a peer has shared. See docs/tensors.md."""

from __future__ import annotations

import contextlib
import functools
import operator
import struct
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from towline import _core, _replacement, _waiting
from towline._dtensor import is_dtensor, local_of, place_of
from towline._torch import is_tensor
from towline._views import View, view_of
from towline.errors import Error, InvalidError
from towline.transfer import handle_of_stream

if TYPE_CHECKING:
    from typing_extensions import Self

    from towline.agent import Agent

BLOB_MAGIC = b"TOWTENS"
_CASTABLE = ("float32", "bfloat16", "float16")


class Shard(NamedTuple):
    """Says that a tensor is part of a larger one, and at which indices of that it starts."""

    global_shape: Sequence[int]
    offset: Sequence[int]

    @classmethod
    def along(cls, shape: Sequence[int], dimension: int, rank: int, ranks: int) -> Shard:
        """For part number `rank` of `ranks` equal parts of this shape, side by side."""
        global_shape, offset = list(shape), [0] * len(shape)
        global_shape[dimension] *= ranks
        offset[dimension] = shape[dimension] * rank
        return cls(tuple(global_shape), tuple(offset))


class TensorInfo(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    shard: Shard
    on_gpu: bool


class _Set(Mapping[str, TensorInfo]):
    """Describes each of its tensors, by name."""

    _agent: Agent
    _handle: _core.Handle

    __eq__, __hash__ = object.__eq__, object.__hash__

    @functools.cached_property
    def _infos(self) -> dict[str, TensorInfo]:
        infos = {}
        for name, dtype, on_gpu, *packed in _core.tensors_list(self._handle):
            shape, global_shape, offset = (tuple(memoryview(one).cast("Q")) for one in packed)
            infos[name] = TensorInfo(dtype, shape, Shard(global_shape, offset), on_gpu)
        return infos

    def __getitem__(self, name: str) -> TensorInfo:
        return self._infos[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._infos)

    def __len__(self) -> int:
        return len(self._infos)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors of {_core.tensors_owner(self._handle)!r}>"


def _place(tensor: Any, shard: Shard | None) -> tuple[View, bytes]:
    """A tensor's view, and its numbers as _core.tensors_create() takes them."""
    view = view_of(local_of(tensor))
    if shard is None and is_dtensor(tensor):
        offset, shape = place_of(tensor)
        shard = Shard(tensor.shape, offset)
        if 0 in shape:
            view = view._replace(shape=shape, strides=[0] * len(shape))
    rank = len(view.shape)
    global_shape, start = (view.shape, [0] * rank) if shard is None else shard
    numbers = [operator.index(number) for number in (*global_shape, *start)]
    if not len(global_shape) == len(start) == rank or not all(0 <= one < 2**63 for one in numbers):
        raise InvalidError(f"its shape {tuple(view.shape)} does not suit {shard}")
    return view, struct.pack(f"{4 * rank}q", *numbers, *view.shape, *view.strides)


def _name_of(dtype: Any) -> str:
    """Of a text, a dtype of torch's or NumPy's, or a NumPy type."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


class Tensors(_Set):
    """Made by Agent.tensors(). It keeps their memory alive until it is closed or dropped.

    Once it has been shared, it stays until it or its agent is closed.
    """

    def __init__(
        self, agent: Agent, tensors: dict[str, Any], shards: Mapping[str, Shard], adopt: bool
    ) -> None:
        if stray := next((name for name in shards if name not in tensors), None):
            raise InvalidError(f'there is a shard for "{stray}", but no such tensor')
        places = {}
        for name, tensor in tensors.items():
            try:
                if not isinstance(name, str) or "\0" in name:
                    raise InvalidError("its name is not a str, or has a zero in it")
                places[name] = _place(tensor, shards.get(name))
            except (BufferError, TypeError, ValueError) as error:
                raise InvalidError(f'tensor "{name}": {error}') from None
        witnesses, keepers = _replacement.witness(
            {
                name: tensor
                for name, tensor in tensors.items()
                if is_tensor(tensor) and 0 not in places[name][0].shape
            }
        )
        rows = tuple(
            (
                *(name, view.dtype, view.item_size),
                *(view.memory_type, view.device, view.address, view.read_only),
                *(numbers, witnesses.get(name, b"")),
            )
            for name, (view, numbers) in places.items()
        )
        self._agent = agent
        self._handle = _core.tensors_create(agent._handle, rows, adopt)
        _core.keep(self._handle, (witnesses, keepers, [view.keeper for view, _ in places.values()]))
        agent._keeper.open[id(self)] = self

    def share(self, *, writable: bool = False) -> bytes:
        """Bytes for other agents' attach(). They give access to these tensors and nothing else.

        Their holders may pull, and with `writable` push.
        """
        blob = _core.tensors_share(self._handle, writable)
        self._agent._keeper.shared.add(self._handle)
        return blob

    def publish(
        self,
        version: int | None = None,
        *,
        dtype: Any = None,
        after: Any = None,
        timeout: float | None = None,
    ) -> int:
        """Makes the current values a version, and returns its number. See docs/weights.md.

        Pulls then read a copy, so the tensors may change as soon as this returns. The number is
        `version`, or else the last plus 1. Readers get the float32, bfloat16 and float16 tensors
        as `dtype`, which may also be a dict by name. `after` is as in Agent.read().

        It waits for a pull that could not otherwise finish. After `timeout` seconds of that it
        raises TimeoutError, and has published nothing.
        """
        if version is not None and not 0 < operator.index(version) < 2**64:
            raise InvalidError(f"a version is a number from 1 on, and not {version}")
        dtypes = None if dtype is None else self._dtypes(dtype)
        stream = None if after is None else handle_of_stream(after)
        return _waiting.in_slices(
            lambda ms: _core.tensors_publish(self._handle, version or 0, dtypes, stream, ms or 1),
            timeout,
            "a pull that has reserved the last version did not finish",
        )

    def _dtypes(self, dtype: Any) -> tuple[str | None, ...]:
        if not isinstance(dtype, Mapping):
            dtype = {name: dtype for name, info in self.items() if info.dtype in _CASTABLE}
        if stray := next((name for name in dtype if name not in self), None):
            raise InvalidError(f'there is a dtype for "{stray}", but no such tensor')
        return tuple(_name_of(dtype[name]) if name in dtype else None for name in self)

    def wait_readers(self, count: int = 0, timeout: float | None = None) -> int:
        """Waits until no pull is under way, and at least `count` readers have the latest version.

        Returns how many have it. Raises TimeoutError after `timeout` seconds.
        """
        return _waiting.in_slices(
            lambda milliseconds: _core.tensors_wait_readers(self._handle, count, milliseconds),
            timeout,
            "the readers did not finish",
        )

    def close(self) -> None:
        """Cancels its transfers and ends its shares, after which nobody touches the memory.

        StalledError means that a frozen peer still may; the memory is kept, so try again.
        """
        _close(self._handle)
        self._agent._keeper.shared.discard(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PeerTensors(_Set):
    """Made by Agent.attach(), from another agent's Tensors.share()."""

    def __init__(self, agent: Agent, blob: bytes) -> None:
        self._agent = agent
        self._handle = _core.tensors_attach(agent._handle, blob)
        self.peer = _core.tensors_owner(self._handle)
        """The agent that owns them."""


def listed(sets: PeerTensors | Iterable[PeerTensors]) -> list[PeerTensors]:
    result = [sets] if isinstance(sets, PeerTensors) else list(sets)
    if not all(isinstance(one, PeerTensors) for one in result):
        raise TypeError("the peers' tensors must be the Agent.attach() of their shares")
    return result


def wait_version(
    sources: PeerTensors | Iterable[PeerTensors], after: int | None, timeout: float | None
) -> int:
    handles = tuple(one._handle for one in listed(sources))
    return _waiting.in_slices(
        lambda milliseconds: _core.tensors_wait_version(handles, after or 0, milliseconds),
        timeout,
        f"no version above {after or 0} was published",
    )


def _close(tensors: _core.Handle) -> None:
    _core.tensors_close(tensors)
    _core.keep(tensors, None)


class Keeper:
    """What an agent keeps for tensors. It does not refer to the Agent, which can thus be freed."""

    def __init__(self, agent: _core.Handle) -> None:
        self._agent = agent
        self.open: weakref.WeakValueDictionary[int, Tensors] = weakref.WeakValueDictionary()
        self.shared: set[_core.Handle] = set()
        self._dropped: deque[_core.Handle] = deque()

    def take_over(self, transfer: _core.Handle) -> None:
        """Keeps a transfer that has been dropped until it ends. Freeing it then logs a failure."""
        with contextlib.suppress(Error):  # in the child of a fork
            if _core.transfer_progress(transfer)[-1]:
                self._dropped.append(transfer)

    def free_ended(self) -> None:
        """Looks at the two oldest of those, which keeps up with their coming."""
        for _ in range(2):
            with contextlib.suppress(IndexError):
                self.take_over(self._dropped.popleft())

    def finish_dropped(self) -> None:
        while self._dropped:
            _core.agent_wind_down(self._agent, 0)  # which shortens the wait for a silent peer
            before = len(self._dropped)
            self.free_ended()
            time.sleep(0.001 if len(self._dropped) == before else 0)

    def close_all(self) -> None:
        """The agent has closed. If that failed, the handles keep their memory for good."""
        self._dropped.clear()
        for handle in self.shared | {tensors._handle for tensors in self.open.values()}:
            with contextlib.suppress(Error):
                _close(handle)
        self.shared.clear()
