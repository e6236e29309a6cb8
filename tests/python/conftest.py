import pytest
from other_process import Other


@pytest.fixture
def other():
    with Other() as process:
        yield process


@pytest.fixture(params=["map", "ring", "cma", "tcp"])
def route(request, monkeypatch):
    """List it before `other`, which inherits the variable."""
    monkeypatch.setenv("TOW_ROUTES", request.param)
    return request.param


@pytest.fixture(scope="session")
def nixl_python(build):
    """The interpreter of the venv that holds NVIDIA's wheel."""
    return build / "nixl-venv/bin/python"
