"""These tests run in a network namespace of their own, as `make test` starts them."""

import logging.handlers
import os
import queue
import uuid

import azure_server
import pytest
import s3_server
from amazon import Amazon
from doubles import SECRET

import towline

os.environ["TOW_LOG"] = "debug"


@pytest.fixture(scope="session", autouse=True)
def private_network():
    assert "TOWLINE_TEST_NETNS" in os.environ, "start pytest through tests/two_hosts.sh"


@pytest.fixture(autouse=True)
def env():
    before = dict(os.environ)
    s3_server.clean_environment(os.environ)
    yield os.environ
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(autouse=True)
def log():
    """Gives the log so far. Every test fails if its log, at the level debug, has a secret."""
    logger, lines, seen = logging.getLogger("towline"), queue.SimpleQueue(), []
    handler = logging.handlers.QueueHandler(lines)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)

    def read():
        """Lines come through a thread, so it waits for one that a new agent logs."""
        mark = uuid.uuid4().hex
        towline.Agent(mark, routes="self").close()
        while not any(mark in line for line in seen[-1:]):
            seen.append(lines.get(timeout=30).getMessage())
        return "\n".join(seen)

    yield read
    text = read()
    logger.removeHandler(handler)
    assert SECRET not in text and azure_server.KEY not in text


@pytest.fixture
def agents(log):
    """Makes agents, which are closed before the log is checked."""
    made = []

    def make(route, timeout="30 s", **settings):
        made.append(towline.Agent("client", routes="self", timeout_ms=timeout))
        made[-1].configure(route, **settings)
        return made[-1]

    yield make
    for agent in made:
        agent.close()


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    return azure_server.make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def amazon(env):
    """The double is S3 and STS. No source of credentials leads to it yet."""
    with Amazon() as double:
        env.update(AWS_ENDPOINT_URL=double.url, AWS_DEFAULT_BUCKET="cache")
        yield double


@pytest.fixture
def profiles(env, tmp_path):
    def write(text):
        (tmp_path / "config").write_text(text)
        env["AWS_CONFIG_FILE"] = str(tmp_path / "config")

    return write
