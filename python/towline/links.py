"""The network paths to a peer. docs/links.md is the guide."""

from __future__ import annotations

from typing import Literal, NamedTuple

State = Literal["up", "down", "spare"]
_STATES: tuple[State, ...] = ("up", "down", "spare")


class Link(NamedTuple):
    route: str
    name: str
    """Both ends, such as "eth1 to 10.0.1.7"."""
    state: State
    """A spare is used only while no other link is up."""
    rate: int
    """In bytes per second, while it was last busy; 0 if it has not been measured."""
    bytes: int
    failures: int
    reason: str
    """Why it is down; empty otherwise."""


def link_of(fields: tuple[str, str, int, int, int, int, str]) -> Link:
    route, name, state, rate, size, failures, reason = fields
    return Link(route, name, _STATES[state], rate, size, failures, reason)
