"""The agent, which owns memory, knows peers and moves bytes."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from towline import _core, _farewell, _log, _waiting, storage
from towline.blocks import Blocks, Region, borrow, denials_of, make_list, split_shared
from towline.checkpoint import Checkpoint
from towline.discovery import as_text
from towline.errors import (
    DeniedError,
    Error,
    InvalidError,
    NotFoundError,
    PeerLostError,
    StalledError,
    class_of,
)
from towline.memory import CUDA, HOST, Extent, Loan, extent_of
from towline.metrics import Metrics, take
from towline.storage import FILE, OBJECT, HasDescriptor, PathLike, Stat, Storage
from towline.tensor_transfer import Pages, TensorTransfer
from towline.tensors import BLOB_MAGIC, Keeper, PeerTensors, Shard, Tensors, wait_version
from towline.transfer import READ, WRITE, Priority, Route, Transfer

if TYPE_CHECKING:
    from typing_extensions import Self

# Buffers that a frozen peer may still write, and that must therefore never be freed.
_haunted: list[object] = []


class Notification(NamedTuple):
    sender: str
    data: bytes


class Departure(NamedTuple):
    peer: str
    cause: Error
    """PeerLostError, StalledError, or NotFoundError if it was replaced or forgotten."""


class CacheStats(NamedTuple):
    hits: int
    misses: int
    evictions: int
    invalidations: int
    regions: int
    bytes: int


def _close(
    handle: _core.Handle,
    kept: dict[_core.Handle, Extent],
    descriptors: dict[int, object],
    keeper: Keeper,
) -> None:
    try:
        keeper.finish_dropped()
        _farewell.wind_down(handle)
    finally:  # Ctrl-C cancels what is left
        try:
            _core.agent_close(handle)
        except BaseException:
            _haunted.extend(kept.values())
            raise
        finally:
            keeper.close_all()
        kept.clear()
        descriptors.clear()


class Agent:
    """Thread-safe. `settings` are those of docs/settings.md, such as routes=["ring", "tcp"]."""

    def __init__(self, name: str, **settings: object) -> None:
        _log.start(bool(settings.get("log")))
        self.name = name
        self._handle = _core.agent_create(name, as_text(settings))
        self._bell = _waiting.Bell(self._handle)
        self._kept: dict[_core.Handle, Extent] = {}
        self._ranges: Counter[tuple[int, int, int]] = Counter()
        self._descriptors: dict[int, object] = {}  # keeps registered file objects open
        self._registering = _waiting.ProcessLock()
        self._keeper = Keeper(self._handle)
        self._held = self._handle, self._kept, self._descriptors, self._keeper
        self._finalizer = weakref.finalize(self, _close, *self._held)
        _farewell.wind_down_at_exit(self, self._handle, self._keeper.finish_dropped)

    def close(self) -> None:
        """Finishes notifications and dropped transfers, cancels the others and deregisters all."""
        self._finalizer.detach()
        _close(*self._held)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<towline.Agent {self.name!r}>"

    def routes(self) -> list[Route]:
        return [Route(*route) for route in _core.agent_routes(self._handle)]

    def metrics(self) -> Metrics:
        """Counters and latency histograms since the agent was created."""
        return take(self._handle)

    def metrics_text(self) -> str:
        """The same in Prometheus's text format. An Exporter serves that."""
        return _core.metrics_text(self._handle).decode()

    def cache_stats(self) -> CacheStats:
        """Of the registration cache, which serves buffers that are not registered."""
        return CacheStats(*_core.cache_stats(self._handle))

    def register(
        self, buffer: Any, *, read_only: bool = False, peers: str = "both", adopt: bool = False
    ) -> Region:
        """Registers a contiguous buffer, NumPy array or torch tensor, without copying it.

        `peers` is what they may do: "read", "write", "both" or "none". With `adopt`, peers on this
        host can map it. Unless the kernel allows userfaultfd, a write during this call or the
        deregistration may then be lost; see docs/adoption.md.
        """
        extent = extent_of(buffer)
        extent = extent._replace(read_only=read_only or extent.read_only)
        return Region(self, extent, denials_of(peers), adopt)

    def register_address(
        self,
        address: int,
        size: int,
        *,
        read_only: bool = False,
        peers: str = "both",
        adopt: bool = False,
        gpu: int | None = None,
    ) -> Region:
        """Registers memory that the caller keeps alive: the host's, or that of GPU number `gpu`."""
        extent = Extent(None, address, size, 1, read_only, HOST if gpu is None else CUDA, gpu or 0)
        return Region(self, extent, denials_of(peers), adopt)

    def tensors(
        self,
        tensors: Mapping[str, Any] | Iterable[tuple[str, Any]],
        shards: Mapping[str, Shard] | None = None,
        *,
        adopt: bool = False,
    ) -> Tensors:
        """Registers named tensors, such as a state_dict(), for pull(), push() and their share().

        Each is anything with DLPack or the buffer protocol, with any strides. One that `shards`
        does not name is whole, unless it is a DTensor. `adopt` is as in register().
        """
        return Tensors(self, dict(tensors), shards or {}, adopt)

    def checkpoint(self, location: PathLike, *, fill_cache: bool = False) -> Checkpoint:
        """Opens a safetensors checkpoint as a source for pull().

        `location` is a path, "s3://bucket/key" or "az://container/name": a file, an index, or a
        directory that has either.
        With `fill_cache`, a load from disk is slower but leaves the files in the page cache.
        """
        return Checkpoint(self, location, fill_cache)

    def configure(self, route: str, **settings: object) -> None:
        """Changes the settings of the route "file", "cufile", "s3" or "azure" before its use."""
        _core.storage_configure(self._handle, route, as_text(settings))

    def open_file(
        self,
        file: PathLike | int | HasDescriptor,
        *,
        read_only: bool = False,
        create: bool = False,
        direct: bool = False,
        sync: bool = False,
    ) -> Storage:
        """Registers a file or block device by its path, or an open one that stays the caller's."""
        return storage.open_file(self, file, read_only, create=create, direct=direct, sync=sync)

    def open_object(self, key: str, *, read_only: bool = False) -> Storage:
        """Registers an object of the configured bucket. It need not exist."""
        return Storage(self, OBJECT, _core.storage_open(self._handle, OBJECT, key, read_only), key)

    def query_files(self, paths: Iterable[PathLike]) -> list[Stat | None]:
        """None stands for one that does not exist."""
        return storage.query(self, FILE, paths)

    def query_objects(self, keys: Iterable[str]) -> list[Stat | None]:
        return storage.query(self, OBJECT, keys)

    def blocks(self, rows: Any, peer: str | None = None, *, gpu: bool = False) -> Blocks:
        """Any blocks of host memory or a GPU's, ours or a peer's.

        `rows` are tuples or a 64-bit array of (address, length, device[, stride, count]).
        """
        return Blocks(self, peer, make_list(CUDA if gpu else HOST, rows))

    def metadata(self, regions: Iterable[Region] | None = None) -> bytes:
        """What a peer needs to reach `regions`, or all of them. Whoever holds it has access."""
        if regions is None:
            return _core.metadata_export(self._handle, None)
        extents = [region._extent for region in regions]
        types = {extent.memory_type for extent in extents} or {HOST}
        if len(types) > 1:
            raise InvalidError("partial metadata holds regions of the host or of GPUs, not both")
        rows = [(extent.address, extent.size, extent.device) for extent in extents]
        return _core.metadata_export(self._handle, make_list(types.pop(), rows))

    def load(self, metadata: bytes) -> str:
        """Loads a peer, or adds to it, and returns its name."""
        return _core.peer_load(self._handle, metadata)

    def attach(self, shared: bytes) -> Any:
        """Loads a peer from a share(). That of Blocks gives Blocks, and of Tensors PeerTensors."""
        if bytes(shared[: len(BLOB_MAGIC)]) == BLOB_MAGIC:
            return PeerTensors(self, shared)
        metadata, blocks = split_shared(shared)
        return Blocks(self, self.load(metadata), blocks)

    def knows(self, peer: str) -> bool:
        try:
            _core.peer_check(self._handle, peer)
        except NotFoundError:
            return False
        return True

    def connect(self, peer: str) -> None:
        """Connects now, rather than at the first transfer."""
        _waiting.interruptibly(lambda: _core.peer_connect(self._handle, peer))

    def ping(self, peer: str, timeout: float | None = None) -> None:
        """Returns once the peer has given a sign of life, and otherwise raises the reason.

        It waits for `timeout` seconds, or at most for the agent's timeout.
        """
        deadline, ping = _waiting.Deadline(timeout), 0
        while ping := _core.peer_ping(self._handle, peer, ping, deadline.slice_ms()):
            deadline.check(f"{peer!r} did not answer")

    def is_alive(self, peer: str, timeout: float | None = None) -> bool:
        try:
            self.ping(peer, timeout)
        except (PeerLostError, StalledError, TimeoutError):
            return False
        return True

    def watch(self, peer: str) -> None:
        """Has departure() report it, once, when the peer dies, falls silent or is replaced."""
        _core.peer_watch(self._handle, peer)

    def _take_departure(self, milliseconds: int) -> Departure | None:
        gone = _core.departure_take(self._handle, milliseconds)
        return Departure(gone[0], class_of(gone[1])(gone[2])) if gone else None

    def departure(self, timeout: float | None = None) -> Departure:
        """The next watched peer to go. Raises TimeoutError if none does in `timeout` seconds."""
        return self._bell.wait(self._take_departure, timeout, "no watched peer went")

    async def departure_async(self) -> Departure:
        return await self._bell.wait_async(self._take_departure)

    def fence(self, peer: str, *, hold: bool = False) -> None:
        """On return, no transfer that `peer` has posted so far touches this agent's memory.

        With `hold`, its later ones are refused too, until the next fence without it. StalledError
        means that the peer is frozen inside a copy; try again before reusing the memory.
        """
        _core.peer_fence(self._handle, peer, hold)

    def forget(self, peer: str) -> None:
        """Drops a peer. Its transfers fail."""
        _core.peer_invalidate(self._handle, peer)

    def _transfer(
        self,
        direction: int,
        local: Any,
        remote: Blocks,
        notify: bytes | str | None,
        merge: bool,
        post: bool,
        after: Any,
        direct: bool,
        priority: Priority,
        durable: bool = False,
    ) -> Transfer:
        if isinstance(local, Region) or not isinstance(remote, Blocks):
            raise TypeError("a transfer takes Blocks, such as region.pages()")
        loan = None if isinstance(local, Blocks) else Loan(local)
        if loan and loan.extent.read_only and direction == READ:
            raise DeniedError("the local buffer is read-only")
        local = borrow(self, loan.extent, remote) if loan else local
        if local._agent is not self:
            raise InvalidError("the local blocks belong to another agent")
        transfer = Transfer(direction, local, remote, merge, durable, direct)
        transfer._loan = loan
        if priority != "normal":
            transfer._prioritise(priority)
        if notify is not None:
            _core.request_notify(transfer._handle, notify)
        return transfer.post(after=after) if post else transfer

    def read(
        self,
        local: Blocks | Any,
        remote: Blocks,
        *,
        notify: bytes | str | None = None,
        merge: bool = True,
        post: bool = True,
        after: Any = None,
        direct: bool = False,
        priority: Priority = "normal",
    ) -> Transfer:
        """Starts to copy `remote` into `local`. The peer gets `notify` when that is done.

        `local` may also be an unregistered buffer, array or tensor, which is cut evenly. `after`
        is as in Transfer.post(). With `direct`, GPU memory meets a file through cuFile or fails.
        An "urgent" transfer passes the others to its peer, and a "background" one yields to them.
        """
        return self._transfer(READ, local, remote, notify, merge, post, after, direct, priority)

    def write(
        self,
        local: Blocks | Any,
        remote: Blocks,
        *,
        notify: bytes | str | None = None,
        merge: bool = True,
        post: bool = True,
        after: Any = None,
        direct: bool = False,
        durable: bool = False,
        priority: Priority = "normal",
    ) -> Transfer:
        """Starts to copy `local` into `remote`. The peer gets `notify` after all the bytes.

        A `durable` write to storage is done only once it would survive a crash.
        """
        return self._transfer(
            WRITE, local, remote, notify, merge, post, after, direct, priority, durable
        )

    def pull(
        self,
        ours: Tensors,
        sources: PeerTensors | Iterable[PeerTensors],
        *,
        names: str | Iterable[str] | None = None,
        pages: Pages | None = None,
        cast: bool = False,
        notify: bytes | str | None = None,
        post: bool = True,
        after: Any = None,
        priority: Priority = "normal",
        deltas: bool | None = None,
        relay: bool = True,
    ) -> TensorTransfer:
        """Starts to fill our tensors from whichever sources hold their elements.

        `names` limits it to some tensors or layers, and `pages` to some indices of one dimension.
        With `cast`, float32, bfloat16 and float16 are converted to each other. The owner of each
        source gets `notify` when all is done. `after` and `priority` are as in read().

        From published sources it gets one whole version; see docs/weights.md. `deltas` overrides
        the choice between moving what has changed and moving all. Without `relay`, their other
        readers neither serve us nor get to read our tensors.
        """
        transfer = TensorTransfer(self, READ, ours, sources, names, pages, cast, deltas, relay)
        transfer._set(notify, priority)
        return transfer.post(after=after) if post else transfer

    def wait_version(
        self,
        sources: PeerTensors | Iterable[PeerTensors],
        after: int | None = None,
        timeout: float | None = None,
    ) -> int:
        """Waits until every source has published a version above `after`, or any if that is None.

        Returns the lowest of their latest versions. Raises TimeoutError after `timeout` seconds.
        """
        return wait_version(sources, after, timeout)

    def push(
        self,
        ours: Tensors,
        targets: PeerTensors | Iterable[PeerTensors],
        *,
        names: str | Iterable[str] | None = None,
        pages: Pages | None = None,
        cast: bool = False,
        notify: bytes | str | None = None,
        post: bool = True,
        after: Any = None,
        priority: Priority = "normal",
    ) -> TensorTransfer:
        """Starts to write our tensors to every target that holds their elements, as pull() reads.

        The targets must come from share(writable=True).
        """
        transfer = TensorTransfer(self, WRITE, ours, targets, names, pages, cast)
        transfer._set(notify, priority)
        return transfer.post(after=after) if post else transfer

    def notify(self, peer: str | None, data: bytes | str) -> None:
        """Queues a notification. Those for one peer arrive in order.

        If one is lost, flush() raises that, or else the next notify() for that peer does.
        """
        _core.notify(self._handle, peer, data)

    def flush(self, timeout: float | None = None) -> None:
        _waiting.flush(
            lambda milliseconds: _core.notify_flush(self._handle, milliseconds),
            timeout,
            "the notifications were not delivered",
        )

    def _take(self, milliseconds: int) -> Notification | None:
        taken = _core.notifications_take(self._handle, 1, milliseconds)
        return Notification(*taken[0]) if taken else None

    def receive(self, timeout: float | None = None) -> Notification:
        """The oldest notification. Raises TimeoutError if none comes in `timeout` seconds."""
        return self._bell.wait(self._take, timeout, "no notification came")

    async def receive_async(self) -> Notification:
        return await self._bell.wait_async(self._take)

    def notifications(self) -> list[Notification]:
        """Takes all that have arrived, without waiting."""
        return [
            Notification(*one) for one in _core.notifications_take(self._handle, sys.maxsize, 0)
        ]
