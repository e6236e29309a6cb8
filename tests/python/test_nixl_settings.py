"""NIXL's TOML settings file. It is read once in a process, so each case has its own."""

import os
import subprocess
import sys

import etcd_server
import pytest

TELEMETRY = """
import nixl, numpy as np
agent, array = nixl.nixl_agent("a"), np.zeros(16)
agent.register_memory([(array.ctypes.data, array.nbytes, 0, "")], "DRAM")
halves = [agent.get_xfer_descs([(array.ctypes.data + at, 64, 0)], "DRAM") for at in (0, 64)]
handle = agent.initialize_xfer("READ", *halves, "a")
agent.transfer(handle)
while agent.check_xfer_state(handle) != "DONE":
    pass
try:
    print(agent.get_xfer_telemetry(handle).totalBytes)
except nixl.nixlNoTelemetryError:
    print("off")
"""
MEET = """
import nixl, time
a, b = nixl.nixl_agent("a"), nixl.nixl_agent("b")
a.send_local_metadata()
b.fetch_remote_metadata("a")
deadline = time.monotonic() + 60
while not b.check_remote_metadata("a") and time.monotonic() < deadline:
    time.sleep(0.01)
print(b.check_remote_metadata("a"))
"""
ON = b"NIXL_TELEMETRY_ENABLE = true\n"


def run(home, script, text, **variables):
    (home / ".nixl.cfg").write_bytes(text)
    env = {**os.environ, "HOME": str(home), **variables}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, timeout=120)
    return (done.stdout + done.stderr).decode().splitlines()[-1]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (b"", "off"),
        (ON, "64"),
        (b"\xef\xbb\xbf# caf\xc3\xa9\r\n\r\n  'NIXL_TELEMETRY_ENABLE'=\"Yes\" # on\r\n", "64"),
        (b"[other]\n" + ON, "off"),
        (b"a = 1\nNIXL_TELEMETRY_ENABLE = True\n", ".nixl.cfg: line 2"),
        (b"NIXL_TELEMETRY_ENABLE = {a = 1}", 'NIXL_TELEMETRY_ENABLE: "(a table'),
        (b"#" * (2 << 20), "over the limit of 1 MiB"),
    ],
    ids=range(7),
)
def test_the_file_is_read_or_the_fault_is_named(tmp_path, text, outcome):
    assert outcome in run(tmp_path, TELEMETRY, text)


def test_variables_come_before_the_file_at_home(tmp_path):
    assert run(tmp_path, TELEMETRY, ON, NIXL_TELEMETRY_ENABLE="n") == "off"
    assert run(tmp_path, TELEMETRY, ON, NIXL_CONFIG_FILE="/dev/null") == "off"
    (tmp_path / "named").write_bytes(ON)
    assert run(tmp_path, TELEMETRY, b"", NIXL_CONFIG_FILE=str(tmp_path / "named")) == "64"
    assert "/absent: it cannot be read" in run(tmp_path, TELEMETRY, ON, NIXL_CONFIG_FILE="/absent")
    assert "not a regular file" in run(tmp_path, TELEMETRY, ON, NIXL_CONFIG_FILE=str(tmp_path))


def test_agents_meet_through_the_etcd_that_the_file_names(tmp_path):
    with etcd_server.serve(tmp_path) as url:
        for value in (f'"{url}"', f'["{url}", "{url}"]'):
            assert run(tmp_path, MEET, f"NIXL_ETCD_ENDPOINTS = {value}".encode()) == "True"
