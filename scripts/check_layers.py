"""Check that includes run one way, as docs/architecture.md describes."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The public headers that hold only types, which every layer may use.
TYPES = ("towline/types.h", "towline/log.h")
LOWER = ("spi/", "base/", *TYPES)
FRONT_END = ("towline/", "base/")

# What each part may include besides itself. The first matching prefix counts.
ALLOWED: dict[str, tuple[str, ...]] = {
    "include/towline/": ("towline/",),
    "include/nixl_capi": ("nixl_capi_common.h",),
    "src/base/": ("base/", *TYPES),
    "src/spi/": LOWER,
    "src/memory/kinds/": LOWER,
    "src/memory/": LOWER,
    "src/core/": ("memory/", "towline/", *LOWER),
    "src/backends/backends.c": ("backends/", *LOWER),
    "src/backends/common/": LOWER,
    "src/backends/": ("backends/common/", *LOWER),
    "python/ext/": ("buffers.h", "ext.h", "nixl/model/", *FRONT_END),
    "src/cli/": FRONT_END,
    "src/exchange/": FRONT_END,
    "src/export/": FRONT_END,
    "src/nixl/model/": FRONT_END,
    "src/nixl/": ("nixl_capi", "nixl/model/", *FRONT_END),
}


def own_prefix(path: str) -> str:
    """The prefix by which a file includes its neighbours."""
    return str(Path(path).parent).removeprefix("src/") + "/"


def faults(path: str, text: str) -> list[str]:
    """One line for each include of a file that goes the wrong way."""
    rule = next((allowed for prefix, allowed in ALLOWED.items() if path.startswith(prefix)), None)
    if rule is None:
        return [f"{path}: belongs to no layer"]
    return [
        f"{path}: must not include {header}"
        for header in re.findall(r'^\s*#\s*include\s+"([^"]+)"', text, re.MULTILINE)
        if ".." in header
        or not header.startswith((*rule, own_prefix(path)))
        or (header.startswith("memory/kinds/") and not path.startswith("src/memory/kinds/"))
    ]


def main() -> int:
    files = [
        path
        for top in ("include", "src", "python")
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".c", ".h", ".cpp")
    ]
    found = [
        line for path in files for line in faults(str(path.relative_to(ROOT)), path.read_text())
    ]
    print("\n".join(found) or f"The includes of {len(files)} files run one way.")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
