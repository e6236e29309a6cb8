"""What Towline raises. Each message names the cause."""

from towline import _core


class Error(Exception):
    """The base of them all, and itself a failure of the operating system or a server."""


class InvalidError(Error, ValueError):
    """A bad argument, index or setting, or two sides that do not match."""


class NotFoundError(Error, LookupError):
    """No such peer is loaded, or there is no such file or object."""


class NotRegisteredError(Error):
    """A block lies in no registered region, or its region has gone."""


class ActiveError(Error):
    """The transfer is still running."""


class BadDataError(Error, ValueError):
    """Damaged metadata, or a malformed message."""


class NoRouteError(Error):
    """No permitted route can carry the transfer."""


class DeniedError(Error):
    """The memory denies that access, or the peer refused us."""


class FencedError(Error):
    """The peer has cut the transfer off with a fence."""


class PeerLostError(Error, ConnectionError):
    """The peer died or the connection broke."""


class StalledError(Error):
    """Nothing moved for the agent's timeout, so the work has ended.

    A wait that merely runs out of time raises TimeoutError instead, and the work goes on.
    """


class CancelledError(Error):
    """The transfer was cancelled."""


class LimitError(Error):
    """Past one of the stated limits, or out of memory, descriptors or threads."""


class ClosedError(Error):
    """The agent is closed, or belongs to the parent of a fork."""


_BY_STATUS: dict[int, type[Error]] = {
    -1: InvalidError,
    -2: LimitError,
    -3: NotFoundError,
    -4: NotRegisteredError,
    -5: InvalidError,
    -6: ActiveError,
    -7: InvalidError,
    -8: BadDataError,
    -9: NoRouteError,
    -10: DeniedError,
    -11: PeerLostError,
    -12: StalledError,
    -13: CancelledError,
    -14: LimitError,
    -17: ClosedError,
    -18: FencedError,
}


def class_of(status: int) -> type[Error]:
    return _BY_STATUS.get(status, Error)


_core.set_error_maker(False, lambda status, cause: class_of(status)(cause))
