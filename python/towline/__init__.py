"""Moves KV caches and model weights between processes. docs/python.md is the guide."""

from pathlib import Path

from towline import _core
from towline.agent import Agent, CacheStats, Departure, Notification
from towline.blocks import Blocks, Region
from towline.checkpoint import Checkpoint
from towline.discovery import Discovery
from towline.errors import (
    ActiveError,
    BadDataError,
    CancelledError,
    ClosedError,
    DeniedError,
    Error,
    FencedError,
    InvalidError,
    LimitError,
    NoRouteError,
    NotFoundError,
    NotRegisteredError,
    PeerLostError,
    StalledError,
)
from towline.links import Link
from towline.memory import alloc, zeros
from towline.metrics import Exporter, Histogram, Metrics, PeerMetrics, PeerTraffic, Traffic
from towline.storage import Stat, Storage, pages_of
from towline.tensor_transfer import Arrival, Pages, Part, TensorProgress, TensorTransfer, Update
from towline.tensors import PeerTensors, Shard, TensorInfo, Tensors
from towline.transfer import (
    Estimate,
    Progress,
    Route,
    Telemetry,
    Times,
    Transfer,
    wait_all,
    wait_any,
)

__version__ = _core.VERSION

LIBRARY_DIR = Path(_core.__file__).parent / "lib"
"""Holds libtowline.so.0 and libnixl_capi.so."""

INCLUDE_DIR = Path(_core.__file__).parent / "include"

__all__ = [
    "INCLUDE_DIR",
    "LIBRARY_DIR",
    "ActiveError",
    "Agent",
    "Arrival",
    "BadDataError",
    "Blocks",
    "CacheStats",
    "CancelledError",
    "Checkpoint",
    "ClosedError",
    "DeniedError",
    "Departure",
    "Discovery",
    "Error",
    "Estimate",
    "Exporter",
    "FencedError",
    "Histogram",
    "InvalidError",
    "LimitError",
    "Link",
    "Metrics",
    "NoRouteError",
    "NotFoundError",
    "NotRegisteredError",
    "Notification",
    "Pages",
    "Part",
    "PeerLostError",
    "PeerMetrics",
    "PeerTensors",
    "PeerTraffic",
    "Progress",
    "Region",
    "Route",
    "Shard",
    "StalledError",
    "Stat",
    "Storage",
    "Telemetry",
    "TensorInfo",
    "TensorProgress",
    "TensorTransfer",
    "Tensors",
    "Times",
    "Traffic",
    "Transfer",
    "Update",
    "alloc",
    "pages_of",
    "wait_all",
    "wait_any",
    "zeros",
]
