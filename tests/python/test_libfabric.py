"""NIXL's backend LIBFABRIC, and the route fabric in `tow`, on libfabric's provider tcp."""

import json
import os
import subprocess

import pytest
from other_process import Other
from two_hosts import two_hosts

START = """
import ctypes, time
from nixl import nixl_agent, nixl_agent_config

agent = nixl_agent(name, nixl_agent_config(backends=["LIBFABRIC"], num_threads=2))
memory = ctypes.create_string_buffer(bytes([fill]) * (8 << 20), 8 << 20)
base = ctypes.addressof(memory)
agent.register_memory([(base, len(memory), 0, "")], "DRAM", backends=["LIBFABRIC"])

def move(operation, peer, theirs, offset):
    local, remote = (
        agent.get_xfer_descs([(start + offset + (i << 16), 1 << 15, 0) for i in range(64)], "DRAM")
        for start in (base, theirs)
    )
    handle = agent.initialize_xfer(operation, local, remote, peer, operation.encode())
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    return state, agent.query_xfer_backend(handle)
"""


@pytest.fixture
def on_tcp(build, monkeypatch):
    monkeypatch.setenv("FI_PROVIDER", "tcp")
    monkeypatch.setenv("TOW_FABRIC_LIB", str(build / "fabric-tools/lib/libfabric.so.1"))


def move_both_ways(near, far):
    near(START, name="near", fill=1)
    far(START, name="far", fill=2)
    near("agent.add_remote_agent(blob)", blob=far("agent.get_agent_metadata()"))
    for operation, offset in ("WRITE", 0), ("READ", 4 << 20):
        moved = near("move(op, 'far', at, offset)", op=operation, at=far("base"), offset=offset)
        assert moved == ("DONE", "LIBFABRIC")
    assert far("agent.get_new_notifs()") == {"near": [b"WRITE", b"READ"]}
    assert far("memory.raw[: 4 << 20]") == (b"\1" * (1 << 15) + b"\2" * (1 << 15)) * 64
    assert near("memory.raw[4 << 20 :]") == (b"\2" * (1 << 15) + b"\1" * (1 << 15)) * 64


@pytest.mark.parametrize("links", [1, 2])
def test_a_nixl_program_moves_data_between_two_hosts_on_fabric(on_tcp, links, monkeypatch, capfd):
    monkeypatch.setenv("TOW_LOG", "info")
    with two_hosts(links) as (near, far):
        move_both_ways(near, far)
    said = capfd.readouterr().err
    assert f"route fabric has the provider tcp on {links} NIC" in said
    assert '"near" reaches the host memory of "far" by fabric' in said
    assert "by tcp" not in said
    assert "towline warn" not in said


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("FI_PROVIDER", "efa", "finds no device for its providers efa and verbs"),
        ("TOW_FABRIC_LIB", "/nowhere/libfabric.so", "cannot load /nowhere/libfabric.so"),
        ("TOW_ROUTES", "tcp", "not permitted by TOW_ROUTES"),
    ],
)
def test_without_a_provider_other_routes_serve_after_one_warning(
    on_tcp, variable, value, cause, monkeypatch, capfd
):
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("TOW_LOG", "warn")
    with Other() as near, Other() as far:
        move_both_ways(near, far)
        near("nixl_agent('second', nixl_agent_config(backends=['LIBFABRIC'])) and None")
    warnings = [line for line in capfd.readouterr().err.splitlines() if "towline warn" in line]
    assert len(warnings) == 2  # one in each process
    assert all("LIBFABRIC uses other routes" in line and cause in line for line in warnings)


ROUTES = """
from nixl import nixl_agent, nixl_agent_config

def routes(*backends, **parameters):
    agent = nixl_agent("a", nixl_agent_config(backends=[]))
    try:
        for backend in backends:
            agent.create_backend(backend, parameters)
    except Exception as error:
        return str(error)
    return agent.get_backend_params(backends[-1])["routes"].split(",")
"""


def test_the_backend_takes_nixls_parameters_and_goes_with_ucx(on_tcp):
    with Other() as side:
        side(ROUTES)
        side("bare = nixl_agent('bare', nixl_agent_config(backends=[]))")
        defaults = side("bare.get_plugin_params('LIBFABRIC')")
        assert defaults == {"num_threads": "0", "split_batch_size": "1024"}
        given = {"num_threads": "4", "split_batch_size": "16", "max_bw_per_dram_seg": " 200"}
        assert "fabric" in side("routes('LIBFABRIC', **given)", given=given)
        assert "num_threads" in side("routes('LIBFABRIC', num_threads='many')")
        assert "200G" in side("routes('LIBFABRIC', max_bw_per_dram_seg='200G')")
        assert "fabric" in side("routes('LIBFABRIC', 'UCX')")
        assert "fabric" not in side("routes('UCX', 'LIBFABRIC')")


def test_creating_every_backend_leaves_the_routes_to_ucx(on_tcp, monkeypatch):
    for name in "DEFAULT_BUCKET", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION":
        monkeypatch.setenv(f"AWS_{name}", "unused")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with Other() as side:
        side("from nixl import nixl_agent; agent = nixl_agent('a', instantiate_all=True)")
        assert "fabric" not in side("agent.get_backend_params('LIBFABRIC')['routes']")


def test_agents_with_different_providers_take_another_route_and_say_why(on_tcp, monkeypatch, capfd):
    monkeypatch.setenv("TOW_ROUTES", "fabric,tcp")
    # Debian's libfabric has tcp only under ofi_rxm, whose protocol is another.
    with Other() as near, Other(prefix=["env", "-u", "TOW_FABRIC_LIB"]) as far:
        move_both_ways(near, far)
    assert 'provider "tcp;ofi_rxm", and this agent "tcp"' in capfd.readouterr().err


def test_loading_libfabric_installs_no_signal_handler(monkeypatch):
    """Debian's build links to libraries that would."""
    monkeypatch.setenv("FI_PROVIDER", "tcp")
    caught = "[line for line in open('/proc/self/status') if line.startswith('SigCgt')]"
    with Other() as side:
        side("import os, towline; towline.Agent('plain')")
        before = side(caught), side("dict(os.environ)")
        side("agent = towline.Agent('a', routes='fabric')")
        assert (side(caught), side("dict(os.environ)")) == before


def tow(build, *words, **variables):
    environment = {**os.environ, **variables}
    done = subprocess.run([build / "tow", *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_tow_knows_the_route(build, on_tcp):
    assert "fabric    off  there is no EFA device" in tow(build, "info")
    assert "fabric    on " in tow(build, "info", TOW_ROUTES="auto,fabric")
    assert "\nok    route fabric" in tow(build, "check", TOW_ROUTES="fabric")
    small = "--blocks=64", "--block-size=64K", "--pool=64M", "--samples=1"
    rows = tow(build, "bench", "--route=fabric", *small, "--json")
    assert {json.loads(row)["taken"] for row in rows.splitlines()} == {"fabric"}
