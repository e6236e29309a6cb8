"""A real etcd on loopback."""

import contextlib
import socket
import subprocess
import time


@contextlib.contextmanager
def serve(directory):
    """Gives its URL once it answers."""
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        clients, peers = (f"http://127.0.0.1:{probe.getsockname()[1]}" for probe in (one, two))
    command = ["etcd", f"--data-dir={directory}/etcd", f"--initial-cluster=default={peers}"]
    command += ["--heartbeat-interval=20", "--election-timeout=100"]
    command += [f"--{role}-client-urls={clients}" for role in ("listen", "advertise")]
    command += [f"--{role}-peer-urls={peers}" for role in ("listen", "initial-advertise")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 30
            probe = ["etcdctl", f"--endpoints={clients}", "get", "x"]
            while subprocess.run(probe, capture_output=True, check=False).returncode:
                assert time.monotonic() < deadline
            yield clients
        finally:
            server.kill()
