"""Makes `import mooncake.engine` find Towline's drop-in, unless TOW_MOONCAKE=mooncake.

The rest of the package `mooncake`, such as its store, stays Mooncake's own where that is installed.
towline_mooncake.pth imports this module whenever Python starts, so it must stay cheap.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

FOLDER = os.path.join(os.path.dirname(__file__), "towline_mooncake")


def is_wanted() -> bool:
    choice = os.environ.get("TOW_MOONCAKE", "").strip().lower() or "towline"
    if choice in ("towline", "mooncake"):
        return choice == "towline"
    # Not an ImportError, which callers would take to mean that Mooncake is not installed.
    raise ValueError(f"TOW_MOONCAKE is {choice!r}, which is neither 'towline' nor 'mooncake'")


class Finder:
    """Finds one module, in `folder`."""

    def __init__(self, module: str, folder: str) -> None:
        self.module, self.folder = module, folder

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name == self.module and is_wanted():
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [self.folder])
        return None


# The engine goes before Mooncake's. The package around it is found only if no other is.
sys.meta_path.insert(0, Finder("mooncake.engine", os.path.join(FOLDER, "mooncake")))
sys.meta_path.append(Finder("mooncake", FOLDER))
