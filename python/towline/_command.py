"""The `tow` command of the Python package. It runs the C program, and adds what Python knows."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).parent / "lib/tow"


def provider(module: str, original: str, choice: str) -> str:
    """What importing `module` would get in this interpreter, and why."""
    package = module.partition(".")[0]
    hook = sys.modules.get(f"_towline_{package}")
    try:
        if hook and hook.is_wanted():
            return f"gets Towline's drop-in, from {Path(hook.FOLDER, package)}"
        spec = importlib.util.find_spec(package)
    except ValueError as error:
        return f"fails: {error}"
    folder = spec and spec.origin and Path(spec.origin).parent
    cause = choice if hook else f"the package towline-{package} is not installed"
    return f"gets {original}, from {folder}, as {cause}" if folder else f"fails, as {cause}"


def main() -> int:
    if sys.argv[1:] != ["info"]:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
        os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
    status = subprocess.run([PROGRAM, "info"], check=False).returncode
    print("\nPython\n  import nixl", provider("nixl", "NVIDIA's NIXL", "TOW_NIXL=nvidia"))
    engine = provider("mooncake.engine", "Mooncake's own", "TOW_MOONCAKE=mooncake")
    print("  import mooncake.engine", engine)
    return status
