import runpy
from pathlib import Path

import pytest

check = runpy.run_path(str(Path(__file__).parent.parent / "scripts/check_layers.py"))


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("src/peers/a.c", "src/memory/table.h", True),
        ("src/backends/shm/a.c", "src/backends/shm/ring.h", True),
        ("src/backends/shm/a.c", "src/engines/wire/client.h", True),
        ("src/backends/cufile/a.c", "src/devices/cuda/api.h", True),
        ("python/ext/nixl.c", "src/nixl/model/agent.h", True),
        ("src/base/a.c", "src/spi/device.h", False),
        ("src/requests/a.c", "src/agent/agent.h", False),
        ("src/peers/a.c", "src/backends/tcp/tcp.h", False),
        ("src/memory/a.c", "src/devices/host/maps.h", False),
        ("src/backends/tcp/a.c", "src/backends/shm/shm.h", False),
        ("src/engines/wire/a.c", "src/devices/cuda/driver.h", False),
        ("src/backends/tcp/a.c", "base/../agent/agent.h", False),
        ("src/cli/a.c", "src/agent/agent.h", False),
        ("python/ext/agent.c", "src/nixl/model/agent.h", False),
        ("include/towline/a.h", "src/base/util.h", False),
        ("src/elsewhere/a.c", "src/base/util.h", False),
    ],
)
def test_the_layer_check_tells_right_includes_from_wrong(path, header, allowed):
    assert (not check["faults"]({(path, header)}, set())) == allowed


def test_an_upward_call_is_found():
    [fault] = check["faults"](set(), {("src/peers/table.c", "src/agent/agent.c")})
    assert "runs upward" in fault


def test_a_loop_of_an_include_and_a_call_between_folders_is_found():
    included = {("src/engines/wire/a.c", "src/engines/copy/b.h")}
    [fault] = check["faults"](included, {("src/engines/copy/b.c", "src/engines/wire/c.c")})
    assert "loop" in fault and "src/engines/copy" in fault


def test_calls_are_read_from_the_build(build):
    files = ["src/agent/peers.c", "src/peers/table.c"]
    assert set(check["calls"](build, files)) == {tuple(files)}
