"""usage: two_hosts.sh 4 links.py BUILD_DIRECTORY [rates|delays]

Measures transfers over several links between two network namespaces. `rates` compares Towline at
its default settings with NIXL and Mooncake, which take turns as in compare.py. `delays` runs
bench_links.
"""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from compare import MOONCAKE, TUNED_TCP, Contender, Runner, medians, print_table, start

LINKS = [(400, 400, 400, 400), (800, 200, 100)]
SHAPES = [(1, 64 << 20), (2048, 32 << 10)]
EVERY_NIC = {"TOW_BIND": "all", "UCX_NET_DEVICES": "all"}
FAR = ["--far", "--pool-size", str(256 << 20)]


def contenders(links: int) -> list[tuple[str, Contender]]:
    """Each has its group in compare.py. Mooncake's TCP transport takes one address."""
    nixl = {**EVERY_NIC, **TUNED_TCP}
    rails = {f"UCX_MAX_{kind}_RAILS": str(links) for kind in ("RMA", "RNDV", "EAGER")}
    return [
        ("c", Contender("Towline", FAR, EVERY_NIC)),
        ("c", Contender("NIXL", FAR, nixl)),
        ("c", Contender("NIXL, a rail for each link", FAR, {**nixl, **rails})),
        ("python", Contender("Mooncake, on the fastest link", ["mooncake-far"], MOONCAKE)),
    ]


def compare_rates(build: Path, megabits: tuple[int, ...]) -> None:
    subprocess.run([build / "bench/bench_links", "make", *map(str, megabits)], check=True)
    cases = [(op, blocks, size) for blocks, size in SHAPES for op in ("read", "write")]
    with ExitStack() as stack:
        runners: dict[str, Runner] = {}
        for group, contender in contenders(len(megabits)):
            runner = runners[contender.name] = start(build, group, contender, build)
            stack.callback(runner.close)
            runner.sample("read 1 8 0")
        shares: dict[str, list[float]] = {name: [] for name in runners}
        for op, blocks, size in cases:
            for name, ns in medians(runners, f"{op} {blocks} {size}", 1, 5).items():
                shares[name].append(8000 * blocks * size / ns / sum(megabits))
    print_table(
        f"Part of {' + '.join(map(str, megabits))} Mbit/s",
        [f"{op} {blocks}x{size // 1024}K" for op, blocks, size in cases],
        shares,
    )


def main() -> None:
    build, parts = Path(sys.argv[1]).resolve(), sys.argv[2:] or ["rates", "delays"]
    for megabits in LINKS if "rates" in parts else []:
        compare_rates(build, megabits)
    if "delays" in parts:
        subprocess.run([build / "bench/bench_links"], check=True)


if __name__ == "__main__":
    main()
