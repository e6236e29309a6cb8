"""usage: compare.py BUILD_DIRECTORY [SAMPLES]

Runs bench_nixl_api on Towline's library and on NIXL's. The contenders take turns on the same
blocks, and each is stopped while it is not its turn, since some spin when idle.
"""

import os
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

SHAPES = [(4096, 32 * 1024), (16384, 4 * 1024)]
WARM_UPS = 6
NO_ERROR_HANDLING = ["--parameter", "ucx_error_handling_mode=none"]


@dataclass
class Contender:
    name: str
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


GROUPS = [
    [
        Contender("Towline"),
        Contender("Towline, shared memory", ["--shared"]),
        Contender("NIXL default"),
        Contender("NIXL sleeping", ["--delay-us", "100000"]),
        Contender(
            "NIXL tuned",
            ["--spin", *NO_ERROR_HANDLING],
            {"UCX_TLS": "posix,self", "UCX_POSIX_SEG_SIZE": "33024"},
        ),
    ],
    [
        Contender("Towline, tcp", ["--parameter", "routes=tcp"]),
        Contender(
            "NIXL tuned TCP",
            ["--spin"],
            {"UCX_TLS": "tcp", "UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "1m"},
        ),
    ],
]


class Runner:
    """A contender's pair of processes, which answers each line with a time."""

    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            command,
            env={**os.environ, "TOW_BIND": "127.0.0.1", "UCX_NET_DEVICES": "lo", **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            start_new_session=True,
        )

    def sample(self, line: str) -> float:
        assert self.process.stdin and self.process.stdout
        os.killpg(self.process.pid, signal.SIGCONT)
        print(line, file=self.process.stdin)
        for answer in self.process.stdout:
            if answer.startswith("ns "):
                os.killpg(self.process.pid, signal.SIGSTOP)
                return float(answer.split()[1])
        raise SystemExit(f"{self.process.args!r} failed on: {line}")

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def medians(runners: dict[str, Runner], work: str, samples: int) -> dict[str, float]:
    """Each runner's median nanoseconds. The seed that ends each line changes every round."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    names = list(runners)
    for seed in range(WARM_UPS + samples):
        for name in names[seed % len(names) :] + names[: seed % len(names)]:
            times[name].append(runners[name].sample(f"{work} {seed}"))
    return {name: statistics.median(found[WARM_UPS:]) for name, found in times.items()}


def print_table(title: str, columns: list[str], rows: dict[str, list[float]]) -> None:
    print(f"\n{title:<46}" + "".join(f"{column:>20}" for column in columns))
    for name, values in rows.items():
        print(f"{name:<46}" + "".join(f"{value:>20.2f}" for value in values), flush=True)


def compare_rates(runners: dict[str, Runner], samples: int) -> None:
    cases = [(op, blocks, size) for blocks, size in SHAPES for op in ("read", "write")]
    rates: dict[str, list[float]] = {name: [] for name in runners}
    for op, blocks, size in cases:
        for name, ns in medians(runners, f"{op} {blocks} {size}", samples).items():
            rates[name].append(blocks * size / ns)
    ours = [name for name in rates if name.startswith("Towline")]
    ratios = {
        f"{mine} / {theirs}": [a / b for a, b in zip(rates[mine], rates[theirs], strict=True)]
        for mine in ours
        for theirs in rates
        if theirs not in ours
    }
    columns = [f"{op} {blocks}x{size // 1024}K" for op, blocks, size in cases]
    print_table("GB/s", columns, rates)
    print_table("Ratio", columns, ratios)


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    samples = int(sys.argv[2]) if len(sys.argv) > 2 else 11
    nixl = next((build / "nixl-venv").rglob("libnixl_capi.so")).parent
    for group in GROUPS:
        with ExitStack() as stack:
            runners = {}
            for contender in group:
                library = build if contender.name.startswith("Towline") else nixl
                runner = runners[contender.name] = Runner(
                    [str(build / "bench/bench_nixl_api"), *contender.args],
                    {"LD_LIBRARY_PATH": str(library), **contender.env},
                )
                stack.callback(runner.close)
                runner.sample("read 1 8 0")
            compare_rates(runners, samples)


if __name__ == "__main__":
    main()
