"""TOW_KEY_FILE through NIXL's Python API."""

import os
import socket

import pytest
from other_process import Other
from test_with_nixl import SIDE, agents, check_move

import nixl


@pytest.fixture(autouse=True)
def key_file(tmp_path, monkeypatch):
    path = tmp_path / "cluster.key"
    path.write_text(os.urandom(32).hex() + "\n")
    monkeypatch.setenv("TOW_KEY_FILE", str(path))
    return path


def test_holders_meet_at_a_listener_and_move_data(monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", "tcp")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Other() as a, Other() as b:
        a(SIDE + "start('a')")
        b(SIDE + f"start('b', {port})")
        here, there = a("region(5000, 1)"), b("region(5000, 2)")
        a(f"agent.fetch_remote_metadata('b', '127.0.0.1', {port})")
        a(f"until(lambda: knows('b', [({there}, 5000)]))")
        check_move(a, b, "READ", [(here, 5000)], [(there, 5000)])


def test_nixls_own_listener_is_refused_and_unharmed(nixl_python):
    with agents(nixl_python, isolated=True) as (ours, theirs):
        theirs("start('b', 5002)")
        ours("import towline; mine = towline.Agent('a'); found = towline.Discovery(mine)")
        for _ in range(2):
            error = ours("error_of(lambda: (found.fetch('127.0.0.1:5002'), found.flush()))")
            assert "it has no cluster key" in error


HEX = bytes(range(32)).hex()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"abcd\n", "too short"),
        (b" \r\n" * 20, "too short"),
        (HEX.encode("utf-16"), "hex or base64"),
        (HEX.encode("utf-16-be"), "hex or base64"),
        (("\r\n" * 20).encode("utf-16"), "hex or base64"),
        (HEX[1:].encode(), "hex or base64"),
        (f'"{HEX}"'.encode(), "hex or base64"),
        (b"words that would pass for base sixty four", "hex or base64"),
        (bytes(range(32)), "hex or base64"),
    ],
)
def test_a_file_that_is_not_a_key_in_hex_or_base64_fails_creation(key_file, content, words):
    key_file.write_bytes(content)
    with pytest.raises(Exception, match=rf"cluster\.key.*{words}"):
        nixl.nixl_agent("a")


def test_an_empty_name_for_the_file_fails_creation(monkeypatch):
    monkeypatch.setenv("TOW_KEY_FILE", "")
    with pytest.raises(Exception, match="TOW_KEY_FILE"):
        nixl.nixl_agent("a")
