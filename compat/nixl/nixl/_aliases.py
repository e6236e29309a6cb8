"""Fills the top-level packages."""

import importlib
import sys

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
