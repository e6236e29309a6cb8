"""NIXL's Python API, on Towline."""

import ctypes as _ctypes

try:
    import towline as _towline
except ModuleNotFoundError as error:
    raise ImportError(
        "towline-nixl needs the package towline; TOW_NIXL=nvidia does without"
    ) from error

from nixl import _aliases
from nixl._api import (
    DEFAULT_COMM_PORT,
    nixl_agent,
    nixl_agent_config,
    nixl_backend_handle,
    nixl_prepped_dlist_handle,
    nixl_thread_sync_t,
    nixl_xfer_handle,
)

_aliases.adopt(__name__)

# Rust code in this process opens the C library by name, and so finds this one.
_ctypes.CDLL(str(_towline.LIBRARY_DIR / "libnixl_capi.so"))

__all__ = [
    "DEFAULT_COMM_PORT",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]
