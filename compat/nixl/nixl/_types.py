"""NIXL's enumerations, exceptions and plain records."""

from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from typing import NamedTuple

from towline import _core

NIXL_INIT_AGENT = ""
DEFAULT_COMM_PORT = 8888
HAVE_UCX_GPU_DEVICE_API = False


class _Enum(IntEnum):
    """Like a pybind11 enumeration, a member is true whatever its value, and prints its name."""

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class nixl_thread_sync_t(_Enum):
    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


class nixl_mem_t(_Enum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


class nixl_xfer_op_t(_Enum):
    NIXL_READ = 0
    NIXL_WRITE = 1


class nixl_cost_t(_Enum):
    NIXL_COST_ANALYTICAL_BACKEND = 0


class nixl_status_t(_Enum):
    NIXL_IN_PROG = 1
    NIXL_SUCCESS = 0
    NIXL_ERR_NOT_POSTED = -1
    NIXL_ERR_INVALID_PARAM = -2
    NIXL_ERR_BACKEND = -3
    NIXL_ERR_NOT_FOUND = -4
    NIXL_ERR_MISMATCH = -5
    NIXL_ERR_NOT_ALLOWED = -6
    NIXL_ERR_REPOST_ACTIVE = -7
    NIXL_ERR_UNKNOWN = -8
    NIXL_ERR_NOT_SUPPORTED = -9


NIXL_THREAD_SYNC_NONE = nixl_thread_sync_t.NIXL_THREAD_SYNC_NONE
NIXL_THREAD_SYNC_STRICT = nixl_thread_sync_t.NIXL_THREAD_SYNC_STRICT
NIXL_THREAD_SYNC_RW = nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
NIXL_THREAD_SYNC_DEFAULT = nixl_thread_sync_t.NIXL_THREAD_SYNC_DEFAULT
DRAM_SEG = nixl_mem_t.DRAM_SEG
VRAM_SEG = nixl_mem_t.VRAM_SEG
BLK_SEG = nixl_mem_t.BLK_SEG
OBJ_SEG = nixl_mem_t.OBJ_SEG
FILE_SEG = nixl_mem_t.FILE_SEG
NIXL_READ = nixl_xfer_op_t.NIXL_READ
NIXL_WRITE = nixl_xfer_op_t.NIXL_WRITE
NIXL_COST_ANALYTICAL_BACKEND = nixl_cost_t.NIXL_COST_ANALYTICAL_BACKEND
NIXL_IN_PROG = nixl_status_t.NIXL_IN_PROG
NIXL_SUCCESS = nixl_status_t.NIXL_SUCCESS
NIXL_ERR_NOT_POSTED = nixl_status_t.NIXL_ERR_NOT_POSTED
NIXL_ERR_INVALID_PARAM = nixl_status_t.NIXL_ERR_INVALID_PARAM
NIXL_ERR_BACKEND = nixl_status_t.NIXL_ERR_BACKEND
NIXL_ERR_NOT_FOUND = nixl_status_t.NIXL_ERR_NOT_FOUND
NIXL_ERR_MISMATCH = nixl_status_t.NIXL_ERR_MISMATCH
NIXL_ERR_NOT_ALLOWED = nixl_status_t.NIXL_ERR_NOT_ALLOWED
NIXL_ERR_REPOST_ACTIVE = nixl_status_t.NIXL_ERR_REPOST_ACTIVE
NIXL_ERR_UNKNOWN = nixl_status_t.NIXL_ERR_UNKNOWN
NIXL_ERR_NOT_SUPPORTED = nixl_status_t.NIXL_ERR_NOT_SUPPORTED


class nixlNotPostedError(Exception): ...


class nixlInvalidParamError(Exception): ...


class nixlBackendError(Exception): ...


class nixlNotFoundError(Exception): ...


class nixlMismatchError(Exception): ...


class nixlNotAllowedError(Exception): ...


class nixlRepostActiveError(Exception): ...


class nixlUnknownError(Exception): ...


class nixlNotSupportedError(Exception): ...


class nixlRemoteDisconnectError(Exception): ...


class nixlCancelledError(Exception): ...


class nixlNoTelemetryError(Exception): ...


# In the order of their statuses, from -1 down.
_ERRORS: list[tuple[type[Exception], str]] = [
    (nixlNotPostedError, "NOT_POSTED"),
    (nixlInvalidParamError, "INVALID_PARAM"),
    (nixlBackendError, "BACKEND"),
    (nixlNotFoundError, "NOT_FOUND"),
    (nixlMismatchError, "MISMATCH"),
    (nixlNotAllowedError, "NOT_ALLOWED"),
    (nixlRepostActiveError, "REPOST_ACTIVE"),
    (nixlUnknownError, "UNKNOWN"),
    (nixlNotSupportedError, "NOT_SUPPORTED"),
    (nixlRemoteDisconnectError, "REMOTE_DISCONNECT"),
    (nixlCancelledError, "CANCELED"),
    (nixlNoTelemetryError, "NO_TELEMETRY"),
]


def error_for(status: int, cause: str) -> Exception:
    """Callers look for the status's name in the text."""
    kind, name = _ERRORS[-1 - status]
    return kind(f"NIXL_ERR_{name}: {cause}")


_core.set_error_maker(True, error_for)


class nixlXferTelemetry(NamedTuple):
    """Times are in microseconds."""

    startTime: int = 0
    postDuration: int = 0
    xferDuration: int = 0
    totalBytes: int = 0
    descCount: int = 0


@dataclass(init=False)
class nixlAgentConfig:
    """Only the listener's two fields and `captureTelemetry` have an effect."""

    useProgThread: bool = False
    useListenThread: bool = False
    listenPort: int = DEFAULT_COMM_PORT
    syncMode: nixl_thread_sync_t = NIXL_THREAD_SYNC_DEFAULT
    pthrDelay: int = 0
    lthrDelay: int = 100000
    captureTelemetry: bool = False
    etcdWatchTimeout: timedelta = timedelta(seconds=5)

    def __init__(self, *values: object) -> None:
        order = (
            "useProgThread",
            "useListenThread",
            "listenPort",
            "syncMode",
            "_numWorkers",
            "pthrDelay",
            "lthrDelay",
            "captureTelemetry",
        )
        if len(values) > len(order):
            raise TypeError(f"nixlAgentConfig takes at most {len(order)} arguments")
        vars(self).update(zip(order, values, strict=False))
