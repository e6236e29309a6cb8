"""Random pulls and pushes agree with NumPy, on every route. TOWLINE_TEST_SEED varies them."""

import os
import zlib

import pytest
from other_process import Other
from two_hosts import two_hosts

CASES = int(os.environ.get("TOWLINE_TEST_CASES", "12"))

# The route, any others that are permitted, our memory and the parties'. A cast or a transposition
# goes through host memory, which the routes between two GPUs do not reach.
PAIRINGS = [
    ("self", "tcp", "host", "host"),
    ("self", "tcp", "gpu+host", "gpu"),
    ("map", "", "host", "mappable"),
    ("map", "", "gpu", "mappable"),
    ("ring", "", "host", "host"),
    ("ring", "", "gpu+host", "host+gpu+gpu"),
    ("cma", "", "host", "host"),
    ("tcp", "", "host", "host"),
    ("tcp", "", "gpu", "gpu"),
    ("cuda_ipc", "ring", "gpu", "gpu"),
    ("cuda_ipc", "ring", "gpu", "fabric"),
    ("nvlink", "tcp", "gpu", "fabric"),
    ("ucx", "", "host", "host"),
    ("ucx", "", "gpu+host", "host+gpu+gpu"),
]


def run_cases(here, there, label, ours, theirs, cases=CASES):
    """Gives the routes that were taken."""
    here("from tensor_cases import *; agent = towline.Agent('ours')")
    there("from tensor_cases import *")
    party = "agent" if there is here else "towline.Agent(f'party {index}')"
    there(f"agents = [{party} for index in range(PARTIES)]")
    first = zlib.crc32(f"{label} {os.environ.get('TOWLINE_TEST_SEED')}".encode())
    routes = set()
    for seed in range(first, first + cases):
        there("sides, blobs = share(agents, seed, memory)", seed=seed, memory=theirs)
        wrong, taken = here(
            "move(agent, seed, memory, blobs)", seed=seed, memory=ours, blobs=there("blobs")
        )
        assert (seed, wrong, there("[side.wrong() for side in sides]")) == (seed, [], [[]] * 3)
        routes |= taken
    return routes


@pytest.mark.parametrize(("route", "others", "ours", "theirs"), PAIRINGS)
def test_transfers_agree_with_numpy(route, others, ours, theirs, build, monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", ",".join(filter(None, (route, others))))
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda13/libcuda.so.1"))
    monkeypatch.setenv("CUDA_DOUBLE_FABRIC", "1")
    monkeypatch.setenv("CUDA_DOUBLE_DELAY_US", "20")
    monkeypatch.setenv("TOW_UCX_LIB", str(build / "ucx-tools"))
    with Other() as here, Other() as there:
        taken = run_cases(
            here, here if route == "self" else there, route + ours + theirs, ours, theirs
        )
    assert route in taken and taken <= {route, others}


@pytest.mark.parametrize("keyed", [False, True], ids=["checksum", "tls"])
def test_transfers_over_several_links_agree_with_numpy(keyed, tmp_path, monkeypatch):
    if keyed:
        (tmp_path / "key").write_text("ab" * 32)
        monkeypatch.setenv("TOW_KEY_FILE", str(tmp_path / "key"))
    with two_hosts(2) as (near, far):
        assert run_cases(near, far, f"links {keyed}", "host", "host", CASES // 2) == {"tcp"}


@pytest.mark.parametrize(
    ("route", "ours", "theirs"),
    [
        ("tcp", "host", "host"),
        ("ring", "gpu+host", "host+gpu+gpu"),
        ("map,ring", "mappable", "host"),
        ("ucx", "host+gpu", "host"),
    ],
)
def test_versions_agree_with_numpy(route, ours, theirs, build, monkeypatch):
    """The second reader is served by the first, and misses a version."""
    monkeypatch.setenv("TOW_ROUTES", route)
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda13/libcuda.so.1"))
    monkeypatch.setenv("TOW_UCX_LIB", str(build / "ucx-tools"))
    first = zlib.crc32(f"{route} {os.environ.get('TOWLINE_TEST_SEED')}".encode())
    relayed = patched = 0
    with Other() as here, Other() as there:
        for process, count in (here, 2), (there, 3):
            process("from tensor_cases import *")
            process(f"agents = [towline.Agent(f'{count} {{i}}') for i in range({count})]")
        for seed in range(first, first + CASES):
            there("sides, blobs = share(agents, seed, memory, False)", seed=seed, memory=theirs)
            given = {"seed": seed, "memory": ours, "blobs": there("blobs")}
            here("readers = [Follower(agent, seed, memory, blobs) for agent in agents]", **given)
            for steps, readers in enumerate([(0, 1), (0,), (1, 0), (0, 1)]):
                there(f"publish(sides, {steps})")
                for reader in readers:
                    wrong, update = here(f"readers[{reader}].follow({steps})")
                    assert (seed, steps, reader, wrong) == (seed, steps, reader, [])
                    relayed, patched = (
                        relayed + update.relayed_bytes,
                        patched + update.patched_bytes,
                    )
            there("[side.tensors.close() for side in sides]")
    assert relayed and patched
