"""usage: updates.py [deltas|fan-out]...

Measures weight updates between hosts that are network namespaces, each with a shaped link of its
own to one switch. Every option has its default, and the bytes are checked after each pull.
"""

import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/python"))
from star import Star, wire_bytes

SIZE = 256 << 20
READERS = 8


def start_trainer(star: Star, megabits: int) -> Any:
    trainer = star.host(megabits)
    trainer(f"from weights import *; model = Trainer({SIZE}); model.publish()")
    return trainer


def start_reader(star: Star, megabits: int, blob: bytes) -> Any:
    reader = star.host(megabits)
    reader(f"from weights import *; model = Reader({SIZE}, blob)", blob=blob)
    return reader


def pull(readers: Sequence[Any]) -> float:
    """Gives the seconds from the first one's start to the last one's end."""
    start = time.monotonic()
    for reader in readers:
        reader("model.start()")
    for reader in readers:
        reader("model.finish()")
    return time.monotonic() - start


def check(digest: bytes, readers: Sequence[Any]) -> None:
    if any(reader("model.digest()") != digest for reader in readers):
        sys.exit("a reader's weights differ from the trainer's")


def show(title: str, samples: Sequence[float], unit: str = "s") -> float:
    median = statistics.median(samples)
    print(
        f"  {median:8.3f} {unit:3} ({min(samples):.3f} to {max(samples):.3f})  {title}", flush=True
    )
    return median


def deltas() -> None:
    """The full update is a plain pull of a set that is not published, with nothing to compare."""
    print("2% of 256 MiB of 16-bit weights change, over 1 Gbit/s: medians of 7", flush=True)
    samples: dict[str, list[float]] = {}
    with Star() as star:
        trainer = start_trainer(star, 1000)
        reader = start_reader(star, 1000, trainer("model.tensors.share()"))
        plain = start_reader(star, 1000, trainer("model.describe().share()"))
        pull([reader, plain])
        for _ in range(7):
            trainer("model.train()")
            digest = trainer("model.digest()")
            for kind, host in ("delta", reader), ("full", plain):
                before = wire_bytes(host)
                publishing = trainer("model.publish()") if host is reader else 0
                pulling = pull([host])
                sample = {"": publishing + pulling, " bytes": (wire_bytes(host) - before) / 1e6}
                for name, value in (sample | {" publish": publishing}).items():
                    samples.setdefault(kind + name, []).append(value)
                check(digest, [host])
    full = show("full update", samples["full"])
    delta = show("publish and pull of a delta", samples["delta"])
    show("of which publish", samples["delta publish"])
    full_bytes = show("on the wire for a full update, both ways", samples["full bytes"], "MB")
    delta_bytes = show("on the wire for a delta, both ways", samples["delta bytes"], "MB")
    print(f"  A delta is {full / delta:.1f} times as fast (target 10),", end=" ")
    print(f"and moves {100 * delta_bytes / full_bytes:.2f}% of the bytes (target 5%).\n")


def renew(trainer: Any, whole: bool) -> bytes:
    """Publishes a version in which every element has changed, or else 2% have."""
    trainer("model.values += 1" if whole else "model.train()")
    trainer("model.publish()")
    digest: bytes = trainer("model.digest()")
    return digest


def fan_out() -> None:
    print("256 MiB, each host on 400 Mbit/s: medians of 3", flush=True)
    with Star() as star:
        trainer = start_trainer(star, 400)
        blob = trainer("model.tensors.share()")
        readers = [start_reader(star, 400, blob) for _ in range(READERS)]
        times: dict[str, list[float]] = {}
        for _ in range(3):
            for name, group, whole in (
                ("one reader", readers[:1], True),
                ("eight readers, until the last has finished", readers, True),
                ("eight readers, a delta of 2%", readers, False),
                ("one reader, a delta of 2%", readers[:1], False),
            ):
                digest = renew(trainer, whole)
                times.setdefault(name, []).append(pull(group))
                check(digest, group)
        one, eight, *_ = [show(name, samples) for name, samples in times.items()]
        print(f"  Eight take {eight / one:.2f} times as long as one (target 1.5).")

        digest, start = renew(trainer, True), time.monotonic()
        for reader in readers:
            reader("model.start()")
        victim = readers.pop(2)
        victim("model.reach(0.5)")
        victim.kill()
        for reader in readers:
            reader("model.finish()")
        seconds = time.monotonic() - start
        check(digest, readers)
        print(f"  With the third killed halfway, the others take {seconds / one:.2f} times.\n")


def main() -> None:
    parts = {"deltas": deltas, "fan-out": fan_out}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
