"""Safetensors checkpoints as sources of a pull. See docs/checkpoints.md."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from towline import _core
from towline.tensors import PeerTensors

if TYPE_CHECKING:
    from typing_extensions import Self

    from towline.agent import Agent
    from towline.storage import PathLike


class Checkpoint(PeerTensors):
    """Made by Agent.checkpoint(). Its files stay open until it is closed or dropped."""

    def __init__(self, agent: Agent, location: PathLike, fill_cache: bool) -> None:
        self._agent = agent
        self._handle = _core.checkpoint_open(agent._handle, os.fsencode(location), fill_cache)
        self.peer = os.fsdecode(location)
        """Its location, which stands where a peer's name would."""

    def close(self) -> None:
        """Closes its files. Pulls that still need them fail."""
        _core.checkpoint_close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
