"""Carries the library's log to the logger "towline", through a pipe and a thread."""

import atexit
import logging
import os
import threading

from towline import _core

logger = logging.getLogger("towline")

_LEVELS = {"1": logging.ERROR, "2": logging.WARNING, "3": logging.INFO, "4": logging.DEBUG}
_lock = threading.Lock()
_forwarder: tuple[threading.Thread, int] | None = None


def _forward(fd: int) -> None:
    with open(fd, encoding="utf-8", errors="backslashreplace") as lines:
        for line in lines:
            if line == "\n":
                return
            logger.log(_LEVELS[line[0]], "%s", line[1:-1])


def start() -> None:
    """Call before making an agent. Unless TOW_LOG is set, the logger's level becomes the log's."""
    global _forwarder
    if not os.environ.get("TOW_LOG"):
        level = logger.getEffectiveLevel()
        _core.log_level(
            "debug" if level <= logging.DEBUG else "info" if level <= logging.INFO else "warn"
        )
    with _lock:
        if _forwarder is None:
            reader, writer = os.pipe()
            os.set_blocking(writer, False)
            thread = threading.Thread(
                target=_forward, args=(reader,), name="towline-log", daemon=True
            )
            thread.start()
            _forwarder = thread, writer
            _core.log_to(writer)


def _forget() -> None:
    global _forwarder, _lock
    _core.log_to(-1)
    _forwarder, _lock = None, threading.Lock()


@atexit.register
def _finish() -> None:
    if _forwarder:
        thread, writer = _forwarder
        _forget()
        os.set_blocking(writer, True)
        os.write(writer, b"\n")  # closing would not end it while a forked child holds the pipe
        thread.join(1)


os.register_at_fork(after_in_child=_forget)
