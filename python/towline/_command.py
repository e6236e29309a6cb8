"""The `tow` command of the Python package. It runs the C program, and adds what Python knows."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).parent / "lib/tow"


def nixl_provider() -> str:
    """What `import nixl` would get in this interpreter, and why."""
    hook = sys.modules.get("_towline_nixl")
    try:
        spec = importlib.util.find_spec("nixl")
    except ValueError as error:
        return f"fails: {error}"
    folder = spec and spec.origin and Path(spec.origin).parent
    if hook and folder and folder.parent == Path(hook.FOLDER):
        return f"gets Towline's drop-in, from {folder}"
    cause = "TOW_NIXL=nvidia" if hook else "the package towline-nixl is not installed"
    return f"gets NVIDIA's NIXL, from {folder}, as {cause}" if folder else f"fails, as {cause}"


def main() -> int:
    if sys.argv[1:] != ["info"]:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
        os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
    status = subprocess.run([PROGRAM, "info"], check=False).returncode
    print(f"\nPython\n  import nixl {nixl_provider()}")
    return status
