"""The wheel's client of etcd, on libcurls that differ from this system's in their HTTP/2."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python_on(build, version, *arguments):
    prefix = build.resolve() / f"libcurl-{version}"
    script = ROOT / "scripts/conda_tools.sh"
    subprocess.run(["bash", script, prefix, "lib/libcurl.so.4", f"libcurl={version}"], check=True)
    env = {**os.environ, "LD_LIBRARY_PATH": str(prefix / "lib")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=400)


# Those of RHEL 9, which drops trailers, and of Ubuntu 22.04, and the newest.
@pytest.mark.parametrize("version", ["7.76.1", "7.81.0", "8.23.0"])
def test_discovery_works(build, version):
    which = "import ctypes as c; f = c.CDLL('libcurl.so.4').curl_version; f.restype = c.c_char_p"
    assert f"libcurl/{version}" in python_on(build, version, "-c", f"{which}; print(f())").stdout
    tests = [
        "test_a_connection_that_the_server_has_closed_costs_no_call",
        "test_an_agent_recovers_from_refusals_over_tls",
    ]
    names = [f"tests/python/test_etcd_servers.py::{test}[system]" for test in tests]
    done = python_on(build, version, "-m", "pytest", "-q", "-p", "no:cacheprovider", *names)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_libcurl_without_http2_is_named(build):
    code = "import towline as t; t.Discovery(t.Agent('a'), etcd_endpoints='127.0.0.1:1').publish()"
    assert (
        "libcurl 7.68.0 was built without HTTP/2" in python_on(build, "7.68.0", "-c", code).stderr
    )
