"""usage: check_layers.py [BUILD_DIRECTORY]

Checks the layers that docs/architecture.md describes. It reads the includes of each source file
and, given a build, the symbols that each object file takes from the others.
"""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# From the bottom up. A folder may use itself and the layers before its own.
LAYERS = (
    "src/base",
    "src/net",
    "src/lists",
    "src/spi",
    "src/devices",
    "src/schedule",
    "src/engines",
    "src/backends",
    "src/memory",
    "src/metadata",
    "src/peers",
    "src/requests",
    "src/agent",
    "src/exchange",
    "src/export",
    "src/tensors",
    "src/versions",
    "src/nixl/model",
    "src/nixl/capi",
    "src/nixl/cxx",
    "src/mooncake",
    "src/cli",
    "python/ext",
)
FRONT_ENDS = LAYERS[LAYERS.index("src/exchange") :]
CORE = LAYERS[LAYERS.index("src/memory") : LAYERS.index("src/exchange")]

# What a front end may include besides its own folder and the public headers.
HELPERS = ("src/base/", "src/net/", "src/lists/envelope.h")
MORE_HELPERS = {
    "src/versions/": ("src/tensors/",),
    "src/cli/": ("src/spi/device.h",),
    "src/nixl/capi/": ("src/nixl/model/",),
    "src/nixl/cxx/": ("src/nixl/model/", "src/nixl/cxx/"),
    "python/ext/mooncake.c": ("src/mooncake/",),
    "python/ext/nixl.c": ("src/nixl/model/",),
}
MAY_INCLUDE_CUDA = ("src/devices/", "src/backends/cufile/", "src/cli/")

INCLUDE_PATH = ("src", "include", "src/nixl/cxx/include")

# The files behind src/spi's tables of backends and devices.
TABLES = ("src/backends/backends.c", "src/devices/devices.c")

Use = tuple[str, str]  # a file, and a file that it includes or calls


def layer_of(path: str) -> str | None:
    return next((layer for layer in LAYERS if path.startswith(layer + "/")), None)


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def objection(user: str, used: str) -> str | None:
    """Why one file must not include or call another, or None if it may."""
    ours, theirs = layer_of(user), layer_of(used)
    if used.startswith("include/") or folder_of(user) == folder_of(used):
        return None
    if ours is None or theirs is None:
        return "it belongs to no layer"
    if LAYERS.index(theirs) > LAYERS.index(ours):
        return "that runs upward"
    if used.startswith("src/devices/cuda/") and not user.startswith(MAY_INCLUDE_CUDA):
        return "CUDA is reached through spi/device.h"
    if ours == theirs == "src/backends" and user not in TABLES:
        is_own = used.startswith(folder_of(user) + "/") and folder_of(user) != ours
        return None if is_own else "backends share code only through src/engines"
    if ours in CORE and theirs in ("src/backends", "src/engines", "src/devices"):
        return None if used in TABLES else "it is reached through src/spi"
    return None


def include_objection(user: str, header: str) -> str | None:
    """As objection(), and a front end sees only the public API and a few helpers."""
    more = [one for prefix, ones in MORE_HELPERS.items() if user.startswith(prefix) for one in ones]
    allowed = ("include/", folder_of(user) + "/", *HELPERS, *more)
    if layer_of(user) in FRONT_ENDS and not header.startswith(allowed):
        return "a front end keeps to the public API"
    if user.startswith("include/") and not header.startswith("include/"):
        return "a public header stands alone"
    return objection(user, header)


def includes(files: dict[str, str]) -> Iterator[Use]:
    for path, text in files.items():
        for name in re.findall(r'^\s*#\s*include\s+"([^"]+)"', text, re.MULTILINE):
            places = [f"{top}/{name}" for top in (folder_of(path), *INCLUDE_PATH)]
            yield path, next((place for place in places if place in files), name)


def calls(build: Path, files: Iterable[str]) -> Iterator[Use]:
    """Each pair of source files of which the first needs a symbol that the second defines."""
    objects = {
        str(found): path
        for path in files
        for found in build.glob(
            f"python/CMakeFiles/*/{path.removeprefix('python/')}.o"
            if path.startswith("python/")
            else f"CMakeFiles/*/{path}.o"
        )
        if "_absent" not in path
    }
    if not objects:
        raise SystemExit(f"{build} has no object files")
    table = subprocess.check_output(["nm", "--extern-only", "-A", "-P", *objects], text=True)
    rows = [(objects[row[0][:-1]], row[1], row[2]) for row in map(str.split, table.splitlines())]
    homes = {symbol: path for path, symbol, kind in rows if kind != "U"}
    return ((path, homes[symbol]) for path, symbol, kind in rows if kind == "U" and symbol in homes)


def loop_among(uses: Iterable[Use]) -> list[str]:
    """One loop, or an empty list."""
    graph = defaultdict(set)
    for user, used in uses:
        if user != used:
            graph[user].add(used)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def faults(included: set[Use], called: set[Use]) -> list[str]:
    found = [
        f"{user} must not {verb} {used}: {why}"
        for verb, uses, test in (
            ("include", included, include_objection),
            ("call", called, objection),
        )
        for user, used in sorted(uses)
        if (why := test(user, used))
    ]
    between_folders = ((folder_of(user), folder_of(used)) for user, used in included | called)
    for uses in (between_folders, included, called):
        if loop := loop_among(uses):
            found.append("There is a loop: " + " -> ".join(loop))
    return found


def main() -> int:
    files = {
        str(path.relative_to(ROOT)): path.read_text()
        for top in ("include", "src", "python")
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".c", ".h", ".cpp")
    }
    called = set(calls(Path(sys.argv[1]), files)) if sys.argv[1:] else set()
    found = faults(set(includes(files)), called)
    what = "includes and calls" if called else "includes"
    print("\n".join(found) or f"The {what} of {len(files)} files run one way.")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
