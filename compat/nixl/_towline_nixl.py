"""Makes `import nixl` find Towline's drop-in, unless TOW_NIXL=nvidia.

The drop-in lives in the folder towline_nixl, so installing, upgrading or removing NVIDIA's packages
never touches it. towline_nixl.pth imports this module whenever Python starts, so it must stay
cheap: it imports nothing that Python has not loaded anyway until nixl is asked for.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder
    from pathlib import Path

FOLDER = os.path.join(os.path.dirname(__file__), "towline_nixl")
PACKAGES = ("nixl", "nixl_cu12", "nixl_cu13")
VERSION = "1.5.2+towline"


def is_wanted() -> bool:
    choice = os.environ.get("TOW_NIXL", "").strip().lower() or "towline"
    if choice not in ("towline", "nvidia"):
        # Not an ImportError, which callers would take to mean that NIXL is not installed.
        raise ValueError(f"TOW_NIXL is {choice!r}, which is neither 'towline' nor 'nvidia'")
    return choice == "towline"


class Finder:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name not in PACKAGES or not is_wanted():
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [FOLDER])

    def find_distributions(
        self, context: "DistributionFinder.Context | None" = None
    ) -> "list[Distribution]":
        """Gives the version to callers that ask for it by name.

        Installers list every distribution instead, and so go on managing NVIDIA's.
        """
        name = (getattr(context, "name", None) or "").lower().replace("-", "_")
        if name not in PACKAGES or not is_wanted():
            return []
        from importlib.metadata import Distribution
        from pathlib import Path

        class DropIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                record = f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSION}\n"
                return record if filename == "METADATA" else None

            def locate_file(self, path: "str | os.PathLike[str]") -> "Path":
                return Path(FOLDER, path)

        return [DropIn()]

    def invalidate_caches(self) -> None:
        """Some versions of importlib expect this of every finder."""


sys.meta_path.insert(0, Finder())
