"""Mooncake listens on every interface, so these tests run in a network namespace of their own."""

import os

import pytest


@pytest.fixture(autouse=True)
def _private_network(monkeypatch):
    assert "TOWLINE_TEST_NETNS" in os.environ, "start pytest through tests/two_hosts.sh"
    monkeypatch.setenv("TOW_LOG", "warn")


@pytest.fixture(scope="session")
def mooncake_site(build):
    """The folder that has Mooncake's own package."""
    return next((build / "nixl-venv").glob("lib/python*/site-packages"))
