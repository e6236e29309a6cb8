"""Letting dropped transfers and queued notifications finish before an agent or its process goes."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable

from towline import _core, _waiting

_agents: weakref.WeakKeyDictionary[object, tuple[_core.Handle, Callable[[], None] | None]]
_agents = weakref.WeakKeyDictionary()
_hooked_in = 0  # the id of the last process to set its hooks


def wind_down(agent: _core.Handle) -> None:
    _waiting.flush(lambda milliseconds: _core.agent_wind_down(agent, milliseconds), None, "")


def _wind_down_all() -> None:
    """No agent closes before all are done, since one may serve another. They wait side by side."""
    agents = list(_agents.values())
    for agent, drop_transfers in agents:
        if drop_transfers:
            drop_transfers()
        _core.agent_wind_down(agent, 0)
    for agent, _ in agents:
        wind_down(agent)


def _working_threads() -> list[threading.Thread]:
    main = threading.main_thread()
    return [one for one in threading.enumerate() if one is not main and not one.daemon]


def _wind_down_after_threads() -> None:
    """A child of multiprocessing runs its hooks first, and only then waits for its threads."""

    def outlast() -> None:
        while others := [one for one in _working_threads() if one is not last and one.is_alive()]:
            others[0].join()
        _wind_down_all()

    if _working_threads():
        last = threading.Thread(target=outlast, name="towline-farewell", daemon=False)
        last.start()
    else:
        _wind_down_all()


def wind_down_at_exit(
    owner: object, agent: _core.Handle, drop_transfers: Callable[[], None] | None = None
) -> None:
    """Call it after weakref.finalize(owner, ...), so that at exit it comes before that."""
    global _hooked_in
    _agents[owner] = agent, drop_transfers
    if _hooked_in == os.getpid():
        return
    _hooked_in = os.getpid()
    atexit.register(_wind_down_all)
    # A forked child of multiprocessing runs that module's hooks, and not those of atexit.
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, _wind_down_after_threads, exitpriority=0)
        if util.is_exiting() and _working_threads():  # too late for that
            _wind_down_after_threads()
