import os
from pathlib import Path

import pytest

# Nothing that a test starts may leave loopback.
os.environ.update(TOW_BIND="127.0.0.1", UCX_NET_DEVICES="lo", AWS_EC2_METADATA_DISABLED="true")
os.environ.pop("NIXL_ETCD_ENDPOINTS", None)
os.environ.pop("NIXL_TCPSTORE_ENDPOINT", None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("TOWLINE_BUILD", Path(__file__).parent.parent / "build"))


@pytest.fixture(scope="session")
def nixl_library(build):
    """NIXL's own libnixl_capi.so, from the wheel that `make test` installs."""
    return next((build / "nixl-venv").rglob("libnixl_capi.so"))


@pytest.fixture(scope="session")
def python_3_10(build):
    """conda-forge's, which built the wheel."""
    return build / "gcc-14.4/bin/python"
