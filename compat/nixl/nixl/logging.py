"""The "nixl" logger, which prints to standard output as NIXL's does."""

import logging as _logging
import os as _os
import sys as _sys
from typing import Any as _Any

_FORMAT = "%(asctime)s NIXL %(levelname)-7s %(message)s"

# For callers that pass it to logging.config. Doing that here would close their handlers.
LOGGING_CONFIG: dict[str, _Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"simpleFormatter": {"format": _FORMAT}},
    "handlers": {
        "consoleHandler": {
            "class": "logging.StreamHandler",
            "formatter": "simpleFormatter",
            "stream": "ext://sys.stdout",
        }
    },
    "loggers": {"nixl": {"level": "INFO", "handlers": ["consoleHandler"], "propagate": False}},
}

_ALIASES = {"TRACE": "DEBUG"}


def set_log_level_by_env(nixl_logger: _logging.Logger) -> None:
    """Applies NIXL_LOG_LEVEL, if it is set."""
    name = _os.environ.get("NIXL_LOG_LEVEL", "").strip().upper()
    level = _logging.getLevelName(_ALIASES.get(name, name))
    if isinstance(level, int):
        nixl_logger.setLevel(level)
    elif name:
        nixl_logger.warning("NIXL_LOG_LEVEL is %r, which is not a level", name)


def setup_logging() -> None:
    root = _logging.getLogger("nixl")
    if not root.handlers:
        handler = _logging.StreamHandler(_sys.stdout)
        handler.setFormatter(_logging.Formatter(_FORMAT))
        root.addHandler(handler)
        root.propagate = False
        root.setLevel(root.level or _logging.INFO)
        set_log_level_by_env(root)


def get_logger(name: str) -> _logging.Logger:
    setup_logging()
    return _logging.getLogger("nixl").getChild(name.lstrip("_"))
