import importlib.util
import os
import socket
import time

import pytest
from other_process import Other


@pytest.fixture(autouse=True, scope="session")
def _provider():
    ours = "towline_nixl" in importlib.util.find_spec("nixl").origin
    assert ours == (os.environ["TOW_NIXL"] == "towline")
    assert ours == ("towline_mooncake" in importlib.util.find_spec("mooncake.engine").origin)


@pytest.fixture
def other(request):
    """A second process that has imported the test's module as `module`."""
    with Other() as process:
        try:
            paths = [str(request.path.parent), str(request.path.parents[1] / "python")]
            process("import sys; sys.path += paths", paths=paths)
            process(f"import {request.path.stem} as module")
            yield process
        finally:
            process.kill()  # NVIDIA's wheel can crash as the interpreter exits


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return value

    return wait


@pytest.fixture
def port():
    def free():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return free


@pytest.fixture
def bucket(build):
    import s3_server

    with s3_server.Server(build) as server:
        yield {**server.settings, "scheme": "http", "region": "us-east-1"}
