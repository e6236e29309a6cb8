"""usage: files.py BUILD_DIRECTORY [direct|cached]...

Moves 4096 random blocks of 128 KiB of a 1 GiB file, in turns, with Towline, NIXL and fio. All use
one file, since its layout on the disk and in the page cache changes the rates by a third. Towline
and NIXL use the same pages of memory, since the first process to ask gets the scattered ones, and
those slow O_DIRECT as much.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from compare import Contender, Sampler, medians, print_table, start

BLOCKS, SIZE = 4096, 128 * 1024
CONTENDERS = [
    Contender("Towline"),
    Contender("Towline, threads", ["--parameter", "engine=threads"]),
    Contender("NIXL, io_uring", ["--parameter", "use_uring=true"]),
    Contender("NIXL, AIO", ["--parameter", "use_aio=true"]),
]
URING = ["--ioengine=io_uring", "--fixedbufs", "--registerfiles"]
FIO = {
    "fio, io_uring, 32": [*URING, "--iodepth=32"],
    "fio, io_uring, 128": [*URING, "--iodepth=128", "--iodepth_batch=16"],
    "fio, libaio, 64": ["--ioengine=libaio", "--iodepth=64"],
}


class Fio:
    """It reuses a few buffers and checks no bytes, which both favour it."""

    def __init__(self, path: str, options: list[str]) -> None:
        self.command = ["fio", "--name=job", f"--filename={path}", "--size=1g", "--direct=1"]
        self.command += [f"--bs={SIZE}", "--output-format=json", *options]

    def sample(self, line: str) -> float:
        op, *_, seed = line.split()
        work = [f"--rw=rand{op}", f"--number_ios={BLOCKS}", f"--randseed={seed}"]
        done = subprocess.run([*self.command, *work], check=True, capture_output=True)
        return BLOCKS * SIZE * 1e9 / float(json.loads(done.stdout)["jobs"][0][op]["bw_bytes"])


def compare(build: Path, direct: bool) -> None:
    with ExitStack() as stack:
        path = stack.enter_context(tempfile.NamedTemporaryFile(dir=build)).name
        pool = stack.enter_context(open(os.memfd_create("pool"), "rb"))
        places = ["--file", path, "--pool", f"/proc/{os.getpid()}/fd/{pool.fileno()}"]
        runners: dict[str, Sampler] = {}
        for one in CONTENDERS:
            args = [*one.args, *places, *["--direct"] * direct]
            runner = runners[one.name] = start(build, "c", Contender(one.name, args), build)
            stack.callback(runner.close)
            runner.sample("read 1 4096 0")
        if direct:
            runners |= {name: Fio(path, options) for name, options in FIO.items()}
        # Reads come first: they check the file's pattern, which fio's writes destroy.
        found = [medians(runners, f"{op} {BLOCKS} {SIZE}", 1) for op in ("read", "write")]
    rates = {name: [BLOCKS * SIZE / times[name] for times in found] for name in runners}
    ratios = {
        f"Towline / the best {rival}": [
            min(ns for name, ns in times.items() if name.startswith(rival)) / times["Towline"]
            for times in found
        ]
        for rival in ["NIXL", *["fio"] * direct]
    }
    ratios["threads / io_uring"] = [one["Towline"] / one["Towline, threads"] for one in found]
    print_table("O_DIRECT, GB/s" if direct else "Cached, GB/s", ["read", "write"], rates)
    print_table("Ratio", ["read", "write"], ratios)


if __name__ == "__main__":
    for kind in sys.argv[2:] or ["direct", "cached"]:
        compare(Path(sys.argv[1]).resolve(), kind == "direct")
