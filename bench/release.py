"""usage: release.py BUILD_DIRECTORY [GROUP...]

Compares today's build with the last release, which scripts/release.sh has built in the folder
`release` of the build directory. The two take turns. A group is one of compare.py's, or a program
of `make bench-engine`. The last column is today's cost over the release's, so less is better.
"""

import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import compare

# Where a process's memory and threads happen to lie biases all its samples, so each round has new
# processes.
ROUNDS = int(os.environ.get("ROUNDS", "3"))
# Each program's command, and the figures in its output: a title, and then a cost or a rate.
PROGRAMS = {
    "tow": (
        ["tow", "bench", "--route", "map,auto,tcp", "--samples", "7"],
        [r"(?m)^(?P<title>\w+ .*?\d+ x \d+ KiB) +(?P<rate>[\d.]+)"],
    ),
    "engine": (["bench/bench_engine"], [r"(?m)^(?P<title>.{50}) +(?P<cost>[\d.e+-]+)"]),
    "cache": (
        ["bench/bench_cache"],
        [rf"(?P<title>\w+ +\d+ KiB).*(?P<kind>{kind}) +(?P<cost>\d+)" for kind in ("miss", "hit")],
    ),
    "limits": (
        ["bench/bench_limits"],
        [
            r"(?P<title>\d+ x \d+ KiB).* (?P<rate>[\d.]+) (?P<kind>by our kernel)",
            r"(?P<title>\d+ x \d+ KiB).* (?P<kind>scatters) (?P<rate>[\d.]+)",
            r"(?P<title>Adopting 1 GiB) takes (?P<cost>[\d.]+)",
            r"(?P<title>making it private again) (?P<cost>[\d.]+)",
        ],
    ),
}

# For each figure, the release's costs and today's: one of each from every round.
Costs = dict[str, tuple[list[float], list[float]]]


def works(group: str) -> dict[str, str]:
    if group == "c-calls":
        return compare.C_WORK
    if group == "python-calls":
        lines = [f"bulk {what}" for what in compare.BULK] + [f"call {one}" for one in compare.CALLS]
    elif group.endswith("old-kernel"):
        lines = list(compare.AMONG_MAPPINGS.values())
    elif group == "metrics":
        lines = ["repeat-read 1 8", "repeat-read 16 4096"]
    else:
        shapes = [(1, compare.LARGE)] if group == "perftest" else compare.SHAPES
        lines = [f"{op} {blocks} {size}" for blocks, size in shapes for op in ("read", "write")]
        lines += ["post-read 16384 4096", "post-write 16384 4096"] * group.startswith("ucx")
    return {line: line for line in lines}


def run_group(build: Path, engines: list[Path], group: str, costs: Costs) -> None:
    for contender in compare.GROUPS[group]:
        if not contender.name.startswith("Towline"):
            continue
        with ExitStack() as stack:
            runners = {}
            for engine in engines:
                runner = runners[str(engine)] = compare.start(build, group, contender, engine)
                stack.callback(runner.close)
                runner.sample("read 1 8 0")
            for title, work in works(group).items():
                # There a sample takes the release many seconds.
                counts = (0, 1) if group.endswith("old-kernel") else ()
                found = compare.medians(runners, work, *counts)
                for name, ns in found.items():
                    costs[f"{contender.name}: {title}"][name == str(build)].append(ns / 1000)


def figures(engine: Path, program: str) -> Iterator[tuple[str, float]]:
    (path, *args), patterns = PROGRAMS[program]
    env = {**os.environ, "TOW_BIND": "127.0.0.1", "UCX_NET_DEVICES": "lo"}
    # bench_engine exits with 1 if it misses a target, and the figures are wanted all the same.
    done = subprocess.run([engine / path, *args], env=env, capture_output=True, text=True)
    if done.returncode > (program == "engine") or done.returncode < 0:
        raise SystemExit(f"{engine / path} failed: {done.stderr}")
    for pattern in patterns:
        for match in re.finditer(pattern, done.stdout):
            parts = match.groupdict()
            # `tow bench` adds the route that auto chose, which varies.
            title = re.sub(r"\(.*\)", "", f"{parts['title']} {parts.get('kind', '')}")
            cost = float(parts["cost"]) if "cost" in parts else 1 / float(parts["rate"])
            yield " ".join(title.split()), cost


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    engines = [build / "release/build", build]
    # Here "python-top" and "c-first" would repeat others. The release lacks what the rest measure.
    left_out = ("python-top", "c-first", "c-busy", "tensors", "python-mooncake")
    groups = [group for group in compare.GROUPS if not group.startswith(left_out)]
    for group in sys.argv[2:] or [*groups, *PROGRAMS]:
        costs: Costs = defaultdict(lambda: ([], []))
        for _ in range(ROUNDS):
            engines.reverse()
            if group in PROGRAMS:
                for engine in engines:
                    for title, cost in figures(engine, group):
                        costs[title][engine == build].append(cost)
            else:
                run_group(build, engines, group, costs)
        rows = {}
        for title, (old, new) in costs.items():
            ratio = statistics.median(b / a for a, b in zip(old, new, strict=True))
            rows[title] = [statistics.median(old), statistics.median(new), ratio]
        compare.print_table(f"== {group}", ["The release", "Today", "Today / release"], rows)


if __name__ == "__main__":
    main()
