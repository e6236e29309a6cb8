"""Scraping, and ranks whose metrics are scraped."""

import re
import socket
import subprocess
import time
import urllib.error
import urllib.request

# Two agents, of which the first moves 8000 bytes three times. `more` holds further variables.
NIXL_RANK = """
import os, nixl, numpy as np
os.environ.update(NIXL_TELEMETRY_ENABLE="y", NIXL_TELEMETRY_EXPORTER="prometheus",
                  NIXL_TELEMETRY_PROMETHEUS_LOCAL="y")
os.environ.update(more)
agents, arrays = [nixl.nixl_agent(name) for name in "ab"], [np.zeros(1000), np.ones(1000)]
regions = [agent.register_memory([(array.ctypes.data, array.nbytes, 0, "")], "DRAM")
           for agent, array in zip(agents, arrays)]
a, peer = agents[0], agents[0].add_remote_agent(agents[1].get_agent_metadata())
def move(*operations):
    for operation in operations:
        handle = a.initialize_xfer(operation, *(region.trim() for region in regions), peer)
        state = a.transfer(handle)
        while state != "DONE":
            state = a.check_xfer_state(handle)
move("READ", "WRITE", "WRITE")
"""


def scrape(port, path="/metrics"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
        return reply.read().decode()


def samples(page):
    """By name and sorted labels."""
    found = {}
    for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (\S+)$", page, re.M):
        key = name, *sorted(re.findall(r'(\w+)="((?:\\.|[^"])*)"', labels))
        assert key not in found
        found[key] = float(value)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition):
    """Its first true result. A port that is not open yet counts as false."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except (urllib.error.URLError, ConnectionError):
            pass
        time.sleep(0.02)
    raise AssertionError("it never came true")


def promtool(build, page):
    """Its exit status and its remarks."""
    command = [build / "check-tools/bin/promtool", "check", "metrics"]
    done = subprocess.run(command, input=page, capture_output=True, text=True)
    return done.returncode, (done.stdout + done.stderr).splitlines()


def assert_promtool_accepts(build, page):
    """NIXL's two histograms have names that promtool finds poor style."""
    status, remarks = promtool(build, page)
    assert [line for line in remarks if "_us metric names should not" not in line] == []
    assert status == (3 if remarks else 0)
