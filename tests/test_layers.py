import runpy
from pathlib import Path

import pytest

faults = runpy.run_path(str(Path(__file__).parent.parent / "scripts/check_layers.py"))["faults"]


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("src/core/a.c", "memory/table.h", True),
        ("src/backends/shm/a.c", "backends/shm/ring.h", True),
        ("src/base/a.c", "spi/device.h", False),
        ("src/memory/a.c", "agent/agent.h", False),
        ("src/core/a.c", "backends/tcp/tcp.h", False),
        ("src/backends/tcp/a.c", "backends/shm/shm.h", False),
        ("src/backends/tcp/a.c", "base/../core/agent.h", False),
        ("src/cli/a.c", "agent/agent.h", False),
        ("src/elsewhere/a.c", "base/util.h", False),
    ],
)
def test_the_layer_check_tells_right_from_wrong(path, header, allowed):
    assert (not faults(path, f'#include "{header}"\n')) == allowed
