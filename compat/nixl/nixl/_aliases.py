"""Fills the top-level packages, and notices NVIDIA's files among them."""

import importlib
import sys
import warnings
from pathlib import Path

_SUBMODULES = ("_bindings", "_utils", "logging", "_api")


def adopt(package: str) -> None:
    """Gives `package` nixl's submodules, and every public name in them."""
    names = vars(sys.modules[package])
    for name in _SUBMODULES:
        module = importlib.import_module(f"nixl.{name}")
        names[name] = sys.modules[f"{package}.{name}"] = module
        names.update(
            {
                key: value
                for key, value in vars(module).items()
                if not key.startswith("_") and key != "logging"
            }
        )


def warn_of_clash() -> None:
    site = Path(__file__).parent.parent
    theirs = sorted(
        path.name.split("-")[0].replace("_", "-") for path in site.glob("nixl_cu*.dist-info")
    )
    if theirs:
        warnings.warn(
            f"NVIDIA's {' and '.join(theirs)} and Towline's nixl install the same files, and their "
            f"agents cannot talk to each other. Run `pip uninstall nixl {' '.join(theirs)}`, then "
            "install Towline's nixl again.",
            RuntimeWarning,
            stacklevel=3,
        )
