"""usage: objects.py BUILD_DIRECTORY s3|azure [put|get]...

Moves one object of 1 GiB with Towline and with rclone, in turns, on a MinIO or an Azurite that
keeps its data in /dev/shm. rclone gets the best of several settings, and its time to start is taken
off. Azurite frees old blobs late, so it needs 20 GiB there.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import towline

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/python"))
import azure_server
import s3_server

SIZE = 1 << 30
SAMPLES = 5
KEY = "object"
# Over HTTP, Towline sends a checksum of each part. rclone is spared all the digests that it can be.
UNCHECKED = [
    "--ignore-checksum",
    "--no-check-dest",
    "--inplace",
    "--s3-disable-checksum",
    "--s3-no-check-bucket",
    "--s3-no-head",
    "--s3-use-unsigned-payload=true",
    "--azureblob-disable-checksum",
    "--azureblob-no-check-container",
]
DIRECTIONS = ("put", "get")
SETTINGS = {
    "put to azure": [
        f"--azureblob-chunk-size={size} --azureblob-upload-concurrency={count}"
        for size, count in (("4M", 16), ("16M", 4), ("16M", 16), ("64M", 2), ("64M", 8))
    ],
    "put to s3": [
        "--s3-upload-cutoff=5G --multi-thread-streams=0",
        "--s3-chunk-size=16M --s3-upload-concurrency=4",
        "--s3-chunk-size=16M --s3-upload-concurrency=16",
        "--s3-chunk-size=64M --s3-upload-concurrency=4",
        "--s3-chunk-size=64M --s3-upload-concurrency=16",
    ],
    "get": [
        "--multi-thread-streams=0",
        "--multi-thread-streams=2 --multi-thread-chunk-size=256M",
        "--multi-thread-streams=4 --multi-thread-chunk-size=64M",
        "--multi-thread-streams=4 --multi-thread-write-buffer-size=1M",
        "--multi-thread-streams=16 --multi-thread-chunk-size=16M",
    ],
}


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def memory(field: str) -> int:
    line = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if field in line
    )
    return int(line.split()[1]) * 1024


def same(a: Any, b: Any) -> bool:
    """In pieces, so that the comparison does not count as Towline's memory."""
    step = 1 << 18
    return all(np.array_equal(a[at : at + step], b[at : at + step]) for at in range(0, SIZE, step))


class Bench:
    def __init__(self, store: str, server: Any) -> None:
        self.store, self.server = store, server
        self.remote = f"{store}:{s3_server.BUCKET}/{KEY}"
        self.source_path, self.copy_path = server.directory / "source", server.directory / "copy"
        self.source = np.memmap(self.source_path, "uint8", "w+", shape=SIZE)
        self.source[:] = np.random.default_rng(1).integers(0, 1 << 63, SIZE // 8).view("uint8")
        self.back = np.ones(SIZE, "uint8")
        self.copy_path.write_bytes(b"x")
        self.start_up = min(timed(partial(server.rclone, "cat", self.copy_path)) for _ in range(5))

        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        self.resident = memory("VmRSS")
        self.agent = towline.Agent("bench")
        self.agent.configure(store, **server.settings)
        self.object = self.agent.open_object(KEY if store == "s3" else f"az:///{KEY}").pages(SIZE)
        self.put = self.agent.write(
            self.agent.register(self.source).pages(SIZE), self.object, post=False
        )
        self.get = self.agent.read(
            self.agent.register(self.back).pages(SIZE), self.object, post=False
        )
        self.put.post().wait()

    def towline_get(self) -> float:
        self.back[::4096] ^= 0xFF
        seconds = timed(lambda: self.get.post().wait())
        if not same(self.back, self.source):
            sys.exit("the object differs from its source")
        return seconds

    def checked_put(self, action: Callable[[], object]) -> float:
        self.source[::4096] += 1
        seconds = timed(action)
        self.towline_get()
        return seconds

    def towline_put(self) -> float:
        return self.checked_put(lambda: self.put.post().wait())

    def rclone_put(self, settings: str) -> float:
        arguments = ["copyto", *UNCHECKED, *settings.split(), self.source_path, self.remote]
        return self.checked_put(partial(self.server.rclone, *arguments)) - self.start_up

    def rclone_get(self, settings: str) -> float:
        self.copy_path.unlink()
        arguments = ["copyto", *UNCHECKED, *settings.split(), self.remote, self.copy_path]
        seconds = timed(partial(self.server.rclone, *arguments))
        with self.copy_path.open("rb") as copy:
            copy.readinto(self.back)
        if self.copy_path.stat().st_size != SIZE or not same(self.back, self.source):
            sys.exit("rclone's copy differs from the source")
        return seconds - self.start_up

    def rclone_discard(self) -> float:
        return timed(partial(self.server.rclone, "cat", "--discard", self.remote)) - self.start_up


def compare(bench: Bench, direction: str) -> None:
    rclone = getattr(bench, f"rclone_{direction}")
    best = min(SETTINGS["get" if direction == "get" else f"put to {bench.store}"], key=rclone)
    contenders = {
        "Towline": getattr(bench, f"towline_{direction}"),
        f"rclone {best}": partial(rclone, best),
    }
    if direction == "get":
        contenders["rclone cat --discard (keeps no bytes)"] = bench.rclone_discard
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(SAMPLES):
        for name, run in contenders.items():
            rates[name].append(SIZE / run() / 1e9)
    print(f"{direction.upper()} of 1 GiB: median GB/s (range), and Towline's ratio to it")
    ours = statistics.median(rates["Towline"])
    for name, samples in rates.items():
        median = statistics.median(samples)
        print(f"  {median:.2f} ({min(samples):.2f}-{max(samples):.2f}) {ours / median:.2f}x {name}")


def measure(store: str, server: Any, directions: Sequence[str]) -> None:
    with server:
        bench = Bench(store, server)
        for direction in directions:
            compare(bench, direction)
        print(f"Towline's extra memory: {(memory('VmHWM') - bench.resident) >> 20} MiB at its peak")
        bench.agent.close()


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[2] not in ("s3", "azure") or set(sys.argv[3:]) - {*DIRECTIONS}:
        sys.exit(__doc__)
    build, store, directions = sys.argv[1], sys.argv[2], sys.argv[3:] or DIRECTIONS
    s3_server.clean_environment(os.environ)
    if store == "s3":
        measure(store, s3_server.Server(build, "/dev/shm"), directions)
        return
    with tempfile.TemporaryDirectory() as directory:
        for scheme, tls in (("HTTPS", azure_server.make_certificate(directory)), ("HTTP", None)):
            print(f"Over {scheme}")
            measure(store, azure_server.Server(build, "/dev/shm", tls), directions)


if __name__ == "__main__":
    main()
