"""ucx_perftest as a contender. It reuses one buffer and checks no bytes, which both favour it."""

import os
import resource
import subprocess
import time
from pathlib import Path

ROUNDS = 20


def children_cpu_ns() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e9


class Perftest:
    """Its CPU time includes starting up."""

    def __init__(self, program: Path, read_test: str, write_test: str) -> None:
        self.program, self.tests = str(program), {"read": read_test, "write": write_test}
        self.cpu_ns: list[float] = []

    def sample(self, line: str) -> float:
        op, _, size, _ = line.split()
        env = {**os.environ, "UCX_TLS": "sm,self", "UCX_NET_DEVICES": "lo"}
        cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
        work = ["-t", self.tests[op], "-s", size, "-n", str(ROUNDS), "-w", "3", "-f"]
        before = children_cpu_ns()
        with subprocess.Popen(
            [self.program, "-c", cores[1]], env=env, stdout=subprocess.DEVNULL
        ) as server:
            for _ in range(100):
                time.sleep(0.05)
                client = subprocess.run(
                    [self.program, "127.0.0.1", "-c", cores[0], *work],
                    env=env,
                    capture_output=True,
                    text=True,
                )
                if client.returncode == 0:
                    break
            else:
                server.kill()
                raise SystemExit(f"ucx_perftest failed: {client.stdout}{client.stderr}")
        self.cpu_ns.append((children_cpu_ns() - before) / (ROUNDS + 3))
        mebibytes_per_second = float(client.stdout.split()[-3])
        return int(size) / (mebibytes_per_second * (1 << 20)) * 1e9


def contenders(build: Path) -> dict[str, Perftest]:
    """Put and get reach memory that UCX allocated and mapped; tags go by cross-memory attach."""
    program = build / "ucx-tools/bin/ucx_perftest"
    return {
        "ucx_perftest, get and put": Perftest(program, "ucp_get", "ucp_put_bw"),
        "ucx_perftest, tags": Perftest(program, "tag_bw", "tag_bw"),
    }
