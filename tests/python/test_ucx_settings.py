"""The UCX backend's parameters, and the warning of an unused RDMA port, through NIXL's APIs."""

import os
import subprocess
import sys

import pytest
from other_process import Other

ACCEPTS = """
from nixl._api import nixl_agent, nixl_agent_config

def accepts(parameters):
    try:
        nixl_agent("a", nixl_agent_config(backends=[])).create_backend("UCX", parameters)
    except Exception as error:
        return type(error).__name__
    return True
"""
PARAMETERS = [
    {"num_workers": "0x2", "num_threads": "0X1"},
    {"num_workers": "0", "num_threads": "0"},
    {"num_workers": "008"},
    {"num_workers": "65"},
    {b"num_workers": b"2"},
    {"num_threads": "4", "split_batch_size": "1024", "ucx_num_device_channels": "1"},
    {"ucx_error_handling_mode": "none", "ucx_ep_close_force": "yes", "unknown": ""},
    {"engine_config": "NO_SUCH_KEY=1,,word,=,RNDV_THRESH=bad"},
    {"num_workers": "-1"},
    {"num_workers": "0x"},
    {"num_threads": "2x"},
    {"num_workers": 2},
    {"ucx_error_handling_mode": "failover"},
]


def test_the_ucx_backend_takes_what_nixl_takes(nixl_python, build, monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", "auto,ucx")
    monkeypatch.setenv("TOW_UCX_LIB", str(build / "ucx-tools"))
    monkeypatch.setenv("UCX_TLS", "tcp")
    outcomes = []
    for python in (sys.executable, nixl_python):
        with Other(python) as side:
            side(ACCEPTS)
            outcomes.append([(one, side("accepts(one)", one=one)) for one in PARAMETERS])
            side.kill()  # NIXL can crash while exiting
    assert outcomes[0] == outcomes[1]


WITH_AN_ACTIVE_PORT = """
mount -t tmpfs fake /sys/class
mkdir -p /sys/class/infiniband/mlx5_0/ports/1
echo '4: ACTIVE' >/sys/class/infiniband/mlx5_0/ports/1/state
exec "$@"
"""
IN_PYTHON = """
from nixl._api import nixl_agent
agents = [nixl_agent("a"), nixl_agent("b")]
"""
IN_C = """
import sys
from ctypes import CDLL, byref, c_void_p
api = CDLL(sys.argv[1])
for name in (b"a", b"b"):
    agent, memory, parameters, backend = (c_void_p() for _ in range(4))
    assert api.nixl_capi_create_agent(name, byref(agent)) == 0
    assert api.nixl_capi_get_plugin_params(agent, b"UCX", byref(memory), byref(parameters)) == 0
    assert api.nixl_capi_create_backend(agent, b"UCX", parameters, byref(backend)) == 0
"""


@pytest.mark.parametrize("program", [IN_PYTHON, IN_C], ids=["python", "c"])
def test_an_unused_rdma_port_is_warned_of_once_at_the_default_log_level(program, build):
    alone = ["unshare", "--mount", *["--user", "--map-root-user"] * (os.getuid() != 0)]
    alone += ["sh", "-ec", WITH_AN_ACTIVE_PORT, "sh"]
    result = subprocess.run(
        [*alone, sys.executable, "-c", program, build / "libnixl_capi.so"],
        env={**os.environ, "TOW_UCX_LIB": "/nowhere"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stderr.count("RDMA port mlx5_0:1 is active") == 1
