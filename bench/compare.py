"""usage: compare.py BUILD_DIRECTORY [GROUP...]

Runs bench_nixl_api, python_api.py and tensors.py on Towline and on its rivals. The contenders of a
group take turns on the same blocks, and each is stopped while it is not its turn, since some spin
when idle. The rates of each group are kept as JSON in the build directory, for chart.py.
"""

import json
import math
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from perftest import Perftest, contenders

HERE = Path(__file__).parent
SHAPES = [(4096, 32 * 1024), (16384, 4 * 1024)]
LARGE = 64 << 20
WARM_UPS = 6
SAMPLES = 21
BULK = ["prepare-and-make", "prepare", "prepare-shuffled", "make"]
CALLS = [
    "get_xfer_descs",
    "prep_xfer_dlist",
    "make_prepped_xfer",
    "initialize_xfer",
    "transfer-until-done",
    "check_xfer_state",
    "get_xfer_telemetry",
    "release_xfer_handle",
    "get_new_notifs",
    "send_notif",
]
SMALL = {"8 bytes, READ": "repeat-read 1 8", "8 bytes, WRITE": "repeat-write 1 8"}
C_WORK = {
    **SMALL,
    "100,000 x 256 B, READ": "read 100000 256",
    "100,000 x 256 B, WRITE": "write 100000 256",
    "1 x 64 MiB, READ": f"read 1 {LARGE}",
    "1 x 64 MiB, WRITE": f"write 1 {LARGE}",
    "In post, 100,000 x 256 B, READ": "post-read 100000 256",
    "In post, 100,000 x 256 B, WRITE": "post-write 100000 256",
    "Prepare 1M, regular": "prepare 1000000 0",
    "Prepare 1M, shuffled": "prepare-shuffled 1000000 0",
    "List and prepare 1M, regular": "list-and-prepare 1000000 0",
    "List and prepare 1M, shuffled": "list-and-prepare-shuffled 1000000 0",
    "Make from 100,000 indices": "make 100000 0",
    "Register 10,000 as one list": "register 10000 0",
    "Register 10,000, a call each": "register-each 10000 0",
    "Load metadata of 10,000 regions": "load-metadata 10000 0",
    "Create an agent and its backend": "create 1 0",
}
AMONG_MAPPINGS = {
    f"{call.title()} 64 KiB, {sharing}, {count:,} mappings": f"{call}-among-{sharing} {count} 0"
    for call in ("register", "deregister")
    for sharing in ("private", "shared")
    for count in (2000, 20000)
}
TENSOR_BYTES = 64 << 20
PLANS = {
    "Each tensor whole, at one of the owners": "plan-whole 0",
    "Rows at all the owners, to columns": "plan 0",
    "The same with a cast": "plan-cast 0",
    "Rows to columns, with all earlier plans kept": "plan-growing 0",
}
TUNED = {"UCX_TLS": "posix,self", "UCX_POSIX_SEG_SIZE": "33024"}
TUNED_TCP = {"UCX_TLS": "tcp", "UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "1m"}
MOONCAKE = {
    "MC_FORCE_TCP": "1",
    "GLOG_minloglevel": "2",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_LANES_PER_PEER": "16",
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
}


@dataclass
class Contender:
    name: str
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


GROUPS = {
    "c": [
        Contender("Towline"),
        Contender("Towline, shared memory", ["--shared"]),
        Contender("Towline, sealed memfd", ["--sealed"]),
        Contender("Towline, adopted memory", [], {"TOW_ADOPT": "1"}),
        Contender("NIXL default"),
        Contender("NIXL sleeping", ["--delay-us", "100000"]),
        Contender("NIXL tuned", ["--spin", "--parameter", "ucx_error_handling_mode=none"], TUNED),
        Contender(
            "NIXL tuned, shared memory",
            ["--shared", "--spin", "--parameter", "ucx_error_handling_mode=none"],
            TUNED,
        ),
    ],
    "c-tcp": [
        Contender("Towline, tcp", ["--parameter", "routes=tcp"]),
        Contender("NIXL tuned TCP", ["--spin"], TUNED_TCP),
    ],
    "python": [
        Contender("Towline", ["nixl"]),
        Contender("NIXL default", ["nixl"]),
        Contender("NIXL tuned", ["nixl-spin"], TUNED),
    ],
    "python-tcp": [
        Contender("Towline, tcp", ["nixl"], {"TOW_ROUTES": "tcp"}),
        Contender("NIXL tuned TCP", ["nixl-spin"], TUNED_TCP),
        Contender("Mooncake", ["mooncake"], MOONCAKE),
    ],
}


def on_ucx(env: dict[str, str], *args: str) -> list[Contender]:
    """Both on the wheel's UCX with the same variables. Only NIXL's target is polled."""
    ours = {**env, "TOW_ROUTES": "ucx"}
    return [
        Contender("Towline", ["--pin", *args], ours),
        Contender("Towline, not pinned", list(args), ours),
        Contender("Towline, put and get", ["--pin", *args], {**ours, "TOW_UCX_METHOD": "rma"}),
        Contender("NIXL tuned", ["--spin", *args], env),
    ]


GROUPS["ucx-shm"] = on_ucx(TUNED, "--parameter", "ucx_error_handling_mode=none")
GROUPS["ucx-tcp"] = on_ucx(TUNED_TCP)
GROUPS["python-mooncake"] = [
    Contender("Towline", ["mooncake"], MOONCAKE),
    Contender("Towline, tcp", ["mooncake"], {"TOW_ROUTES": "tcp"}),
    Contender("Mooncake", ["mooncake"], MOONCAKE),
]
GROUPS["python-calls"] = GROUPS["python"]
GROUPS["c-calls"] = [
    one for one in GROUPS["c"] if one.name in ("Towline", "NIXL sleeping", "NIXL tuned")
]
GROUPS["c-first"] = [one for one in GROUPS["c"] if one.name in ("Towline", "NIXL tuned")]
GROUPS["c-busy"] = [
    Contender("Towline, busy", [], {"TOW_POLL": "busy"}),
    *GROUPS["c-first"],
]
GROUPS["c-old-kernel"] = [one for one in GROUPS["c"] if one.name in ("Towline", "NIXL sleeping")]
GROUPS["python-old-kernel"] = GROUPS["python"][:2]
GROUPS["metrics"] = [
    Contender("Towline", ["--sealed"]),
    Contender("Towline, off", ["--sealed"], {"TOW_METRICS": "off"}),
]
GROUPS["python-top"] = [
    Contender("Towline", ["nixl"]),
    Contender("Towline, off", ["nixl"], {"TOW_TOP": "off"}),
]
GROUPS["tensors"] = [
    Contender("Towline, map", ["towline-mappable"], {"TOW_ROUTES": "map"}),
    Contender("Towline, ring", ["towline"], {"TOW_ROUTES": "ring"}),
    Contender("Towline", ["towline"]),
    Contender("NIXL tuned", ["nixl-spin"], TUNED),
]
GROUPS["tensors-tcp"] = [
    Contender("Towline, tcp", ["towline"], {"TOW_ROUTES": "tcp"}),
    Contender("NIXL tuned TCP", ["nixl-spin"], TUNED_TCP),
]
GROUPS["tensors-planning"] = GROUPS["tensors"][2:3]
GROUPS["perftest"] = GROUPS["c"][:3]


class Sampler(Protocol):
    def sample(self, line: str) -> float: ...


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
        self.cpu_ns: list[float] = []

    def sample(self, line: str) -> float:
        assert self.process.stdin and self.process.stdout
        os.killpg(self.process.pid, signal.SIGCONT)
        print(line, file=self.process.stdin)
        for answer in self.process.stdout:
            if answer.startswith("ns "):
                os.killpg(self.process.pid, signal.SIGSTOP)
                self.cpu_ns.append(float(answer.split()[2]))
                return float(answer.split()[1])
        raise SystemExit(f"{self.process.args!r} failed on: {line}")

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Newcomer:
    """Starts new processes for each sample, and times their first three requests together."""

    def __init__(self, begin: Callable[[], Runner]) -> None:
        self.begin = begin

    def sample(self, line: str) -> float:
        work, seed = line.rsplit(maxsplit=1)
        with closing(self.begin()) as runner:
            return sum(runner.sample(f"{work} {3 * int(seed) + turn}") for turn in range(3))


def medians(
    runners: Mapping[str, Sampler], work: str, warm_ups: int = WARM_UPS, samples: int = SAMPLES
) -> dict[str, float]:
    """Each runner's median nanoseconds. The seed that ends each line changes every round."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    names = list(runners)
    for seed in range(warm_ups + samples):
        for name in names[seed % len(names) :] + names[: seed % len(names)]:
            times[name].append(runners[name].sample(f"{work} {seed}"))
    return {name: statistics.median(found[warm_ups:]) for name, found in times.items()}


def print_table(title: str, columns: list[str], rows: dict[str, list[float]]) -> None:
    print(f"\n{title:<54}" + "".join(f"{column:>21}" for column in columns))
    for name, values in rows.items():
        print(f"{name:<54}" + "".join(f"{value:>21.3f}" for value in values), flush=True)


def compare_rates(
    runners: Mapping[str, Runner | Perftest],
    shapes: list[tuple[int, int]],
    path: Path,
    ops: Sequence[str] = ("read", "write"),
) -> None:
    cases = [(op, blocks, size) for blocks, size in shapes for op in ops]
    rates: dict[str, list[float]] = {name: [] for name in runners}
    costs: dict[str, list[float]] = {name: [] for name in runners}
    for op, blocks, size in cases:
        for name, ns in medians(runners, f"{op} {blocks} {size}").items():
            rates[name].append(blocks * size / ns)
            costs[name].append(statistics.mean(runners[name].cpu_ns[-SAMPLES:]) / (blocks * size))
    ours = [name for name in rates if name.startswith("Towline")]
    ratios = {
        f"{mine} / {theirs}": [a / b for a, b in zip(rates[mine], rates[theirs], strict=True)]
        for mine in ours
        for theirs in rates
        if theirs not in ours
    }
    columns = [f"{op} {blocks}x{size // 1024}K" for op, blocks, size in cases]
    print_table("GB/s", columns, rates)
    print_table("CPU seconds per GB", columns, costs)
    print_table("Ratio", columns, ratios)
    path.write_text(json.dumps({"cases": cases, "rates": rates}))


def compare_first_requests(newcomers: dict[str, Newcomer]) -> None:
    rows = {}
    for blocks, size in SHAPES:
        for op in ("read", "write"):
            ours, theirs = medians(newcomers, f"{op} {blocks} {size}", 0, 7).values()
            moved = 3 * blocks * size
            rows[f"{op} {blocks}x{size // 1024}K"] = [moved / ours, moved / theirs, theirs / ours]
    print_table("The first three requests, GB/s", [*newcomers, "Ratio"], rows)


def compare_sizes(runners: dict[str, Runner], works: dict[str, str]) -> None:
    rows = {
        title: [runner.sample(f"{work} 0") / 1000 for runner in runners.values()]
        for title, work in works.items()
    }
    print_table("KB", list(runners), rows)


def compare_posts(runners: dict[str, Runner]) -> None:
    ops = ["read", "write"]
    times = [medians(runners, f"post-{op} 16384 4096", warm_ups=1) for op in ops]
    print_table(
        "Posting 16384x4K, us", ops, {name: [ns[name] / 1000 for ns in times] for name in runners}
    )


def compare_calls(
    runners: dict[str, Runner], works: dict[str, str], samples: int = SAMPLES
) -> None:
    rivals, rows = list(runners)[1:], {}
    for title, work in works.items():
        ours, *theirs = medians(runners, work, samples=samples).values()
        rows[title] = [ours / 1000, *(ns / ours for ns in theirs)]
    print_table("", ["Towline, us", *(f"{name} / ours" for name in rivals)], rows)


class Work:
    """A runner that does one kind of work, so that several kinds can take turns too."""

    def __init__(self, runner: Runner, work: str) -> None:
        self.runner, self.work = runner, work

    def sample(self, line: str) -> float:
        return self.runner.sample(f"{self.work} {line}")


def compare_tensors(runners: dict[str, Runner]) -> None:
    """The reader's rows have 512 bytes. NIXL counts with the faster of its forms of descriptors."""
    ours = [name for name in runners if name.startswith("Towline")]
    rivals = [name for name in runners if name not in ours]
    rows: dict[str, list[float]] = {}
    for workers in (2, 8):
        works = {(name, "columns"): f"columns {workers}" for name in runners}
        works |= {(name, "strided"): f"strided {workers}" for name in rivals}
        works |= {(name, "whole"): "columns 1" for name in ours}
        found = medians({str(key): Work(runners[key[0]], work) for key, work in works.items()}, "")
        rates = {key: TENSOR_BYTES / found[str(key)] for key in works}
        best = max(rate for key, rate in rates.items() if key[0] in rivals)
        for name in runners:
            rate = max(rates[name, "columns"], rates.get((name, "strided"), 0))
            whole = rates.get((name, "whole"), math.nan)
            rows[f"{name}, 1 of {workers} column shards"] = [whole, rate, rate / whole, rate / best]
    columns = ["contiguous, GB/s", "columns, GB/s", "/ contiguous", "/ NIXL's best"]
    print_table("Row shards to column shards", columns, rows)
    kinds = ["cast", "transposed"]
    times = [medians({name: runners[name] for name in ours}, f"{kind} 2") for kind in kinds]
    rows = {name: [TENSOR_BYTES / ns[name] for ns in times] for name in ours}
    print_table("Through the reader's CPU, GB/s of its own tensors", kinds, rows)


def compare_plans(runners: dict[str, Runner]) -> None:
    rows = {
        title: [ns / 1e6 for ns in medians(runners, work, warm_ups=1, samples=11).values()]
        for title, work in PLANS.items()
    }
    print_table("Planning 10,000 tensors over 64 owners", ["ms"], rows)


def start(build: Path, group: str, contender: Contender, engine: Path) -> Runner:
    """`engine` is the build directory whose library or wheel stands for Towline."""
    ours = contender.name.startswith("Towline")
    bench = str(build / "bench/bench_nixl_api")
    library = engine if ours else next((build / "nixl-venv").rglob("libnixl_capi.so")).parent
    linked = {"LD_LIBRARY_PATH": str(library), **contender.env}
    launcher = [bench, "--old-kernel"] if group.endswith("old-kernel") else []
    if group.startswith(("python", "tensors")):
        python = (engine / "venv" if ours else build / "nixl-venv") / "bin/python"
        script = HERE / ("tensors.py" if group.startswith("tensors") else "python_api.py")
        command = [*launcher, str(python), str(script), *contender.args]
        return Runner(command, linked if launcher else contender.env)
    ucx = next((build / "nixl-venv").rglob("libucp-*"))
    return Runner([*launcher, bench, *contender.args], {"TOW_UCX_LIB": str(ucx), **linked})


def compare(build: Path, group: str, runners: dict[str, Runner]) -> None:
    path = build / f"bench/{group}.json"
    if group == "c-calls":
        compare_calls(runners, C_WORK)
        compare_sizes(runners, {"Metadata of 10,000 regions": "metadata-size 10000 0"})
    elif group == "c-busy":
        compare_calls(runners, SMALL | {"8 bytes after a pause, READ": "pause-read 1 8"}, 101)
    elif group == "python-calls":
        bulk = {f"{what}, 100,000 blocks": f"bulk {what}" for what in BULK}
        compare_calls(runners, bulk | {what: f"call {what}" for what in CALLS})
        compare_sizes(runners, {"Metadata and descriptors of 1,000 tensors": "size 1000"})
    elif group.endswith("old-kernel"):
        pages = {title: work for title, work in C_WORK.items() if "register" in work}
        compare_calls(runners, AMONG_MAPPINGS | (pages if group[0] == "c" else {}), samples=5)
    elif group == "metrics":
        works = {"8 bytes on map": "repeat-read 1 8", "16 x 4 KiB on map": "repeat-read 16 4096"}
        compare_calls(runners, works, samples=301)
    elif group == "python-top":
        works = {"8 bytes": "call transfer-until-done", "1024 x 32 KiB": "read 1024 32768"}
        compare_calls(runners, works, samples=301)
    elif group == "tensors-planning":
        compare_plans(runners)
    elif group.startswith("tensors"):
        compare_tensors(runners)
    elif group == "perftest":
        compare_rates({**runners, **contenders(build)}, [(1, LARGE)], path)
    else:
        compare_rates(runners, SHAPES, path)
    if group.startswith("ucx"):
        compare_posts(runners)


def compare_sglang(build: Path) -> None:
    """Runs only if it is named, since it needs what `make test-callers ONLY=sglang` installs."""
    command = [str(build / "callers/sglang/bin/python"), str(HERE / "sglang_handover.py")]
    for shape in SHAPES:
        with ExitStack() as stack:
            runners = {}
            for one in GROUPS["python-mooncake"]:
                engine = "towline" if one.name.startswith("Towline") else "mooncake"
                env = {**one.env, "TOW_MOONCAKE": engine, "SGLANG_HOST_IP": "127.0.0.1"}
                runners[one.name] = stack.enter_context(closing(Runner(command, env)))
            compare_rates(runners, [shape], build / f"bench/sglang-{shape[1]}.json", ["write"])


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    for group in sys.argv[2:] or GROUPS:
        print(f"\n== {group}", flush=True)
        if group == "sglang":
            compare_sglang(build)
            continue
        if group == "c-first":
            begin = partial(start, build, group, engine=build)
            compare_first_requests(
                {one.name: Newcomer(partial(begin, one)) for one in GROUPS[group]}
            )
            continue
        with ExitStack() as stack:
            runners = {}
            for contender in GROUPS[group]:
                runner = runners[contender.name] = start(build, group, contender, build)
                stack.callback(runner.close)
                runner.sample("read 1 8 0")
            compare(build, group, runners)


if __name__ == "__main__":
    main()
