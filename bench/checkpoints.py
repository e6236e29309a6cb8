"""usage: checkpoints.py BUILD_DIRECTORY [disk|s3]...

Loads a checkpoint with Towline and with its rivals, in turns: from disk with the safetensors
package, and from a MinIO on loopback with Run:ai's model streamer.

It needs `make s3-tools torch-tools`, and the rivals from
pip install --no-deps --target BUILD_DIRECTORY/weights-peers -r bench/requirements-weights.txt
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import towline

HERE = Path(__file__).resolve().parent
PARTS = ("disk", "s3")


def main() -> int:
    """Runs checkpoint_loads.py in the Python that has torch, where it can reach no network."""
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    python, rivals = build / "torch-tools/bin/python", build / "weights-peers"
    if not (python.exists() and rivals.exists()):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as packages:
        (Path(packages) / "towline").symlink_to(Path(towline.__file__).parent)
        path = os.pathsep.join(map(str, (packages, rivals, HERE.parent / "tests/python")))
        isolated: list[str | Path] = ["bash", HERE.parent / "tests/two_hosts.sh", "4"]
        return subprocess.call(
            [*isolated, python, HERE / "checkpoint_loads.py", build, *(sys.argv[2:] or PARTS)],
            env={**os.environ, "PYTHONPATH": path, "TOW_BIND": "127.0.0.1"},
        )


if __name__ == "__main__":
    sys.exit(main())
