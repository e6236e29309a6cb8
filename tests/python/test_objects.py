"""Objects through both Python packages, on a real server."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import s3_server

import nixl
import towline

PAGE = 1 << 16


@pytest.fixture(scope="module")
def server(build):
    with s3_server.Server(build) as running:
        yield running


@pytest.fixture(autouse=True)
def clean_environment():
    before = dict(os.environ)
    s3_server.clean_environment(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


def random_bytes(size):
    return np.random.default_rng(size).integers(0, 256, size, "uint8")


def nixl_agent():
    return nixl.nixl_agent("cache", nixl.nixl_agent_config(backends=[]))


def move_pages(agent, operation, pool, pages, keys):
    """As LMCache does: the objects of a batch are registered for that batch alone."""
    objects = agent.register_memory([(0, PAGE, i, key) for i, key in enumerate(keys)], "OBJ")
    remote = agent.prep_xfer_dlist(agent.name, objects.trim(), "OBJ")
    handle = agent.make_prepped_xfer(operation, pool, pages, remote, list(range(len(keys))))
    try:
        deadline = time.monotonic() + 30
        state = agent.transfer(handle)
        while state == "PROC":
            assert time.monotonic() < deadline
            state = agent.check_xfer_state(handle)
        return state
    finally:
        agent.release_xfer_handle(handle)
        agent.release_dlist_handle(remote)
        agent.deregister_memory(objects)


def test_a_cache_stores_and_finds_pages_through_nixl(server):
    agent = nixl_agent()
    assert "OBJ" in agent.get_plugin_list()
    agent.create_backend("OBJ", {**server.settings, "crtMinLimit": "1", "num_threads": "4"})
    assert agent.get_backend_mem_types("OBJ") == ["DRAM_SEG", "OBJ_SEG"]
    memory = random_bytes(32 * PAGE)
    base = memory.ctypes.data
    agent.register_memory([(base, memory.size, 0, "")], "DRAM")
    pool = agent.prep_xfer_dlist("", [(base + i * PAGE, PAGE, 0) for i in range(32)], "DRAM")
    keys = [f"model@1@0@{i:x} é" for i in range(16)]

    assert move_pages(agent, "WRITE", pool, list(range(16)), keys) == "DONE"
    assert server.get(keys[5]) == memory[5 * PAGE : 6 * PAGE].tobytes()
    asked = [(0, 0, 0, keys[0]), (0, 0, 0, "absent")]
    assert agent.query_memory(asked, "OBJ", mem_type="OBJ") == [{}, None]
    assert move_pages(agent, "READ", pool, list(range(16, 32)), keys) == "DONE"
    assert np.array_equal(memory[: 16 * PAGE], memory[16 * PAGE :])
    with pytest.raises(Exception, match='object "absent"'):
        move_pages(agent, "READ", pool, [16, 17], [keys[0], "absent"])


def test_nixl_needs_a_bucket_and_takes_it_from_the_environment(server):
    agent = nixl_agent()
    with pytest.raises(nixl._bindings.nixlBackendError, match="no bucket is set"):
        agent.create_backend("OBJ", {})
    os.environ.update(
        AWS_DEFAULT_BUCKET=s3_server.BUCKET,
        AWS_ENDPOINT_OVERRIDE=server.settings["endpoint_override"],
        AWS_ACCESS_KEY_ID=s3_server.ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=s3_server.SECRET_KEY,
    )
    agent.create_backend("OBJ", {})
    assert agent.query_memory([(0, 0, 0, "absent")], "OBJ", mem_type="OBJ") == [None]


def test_a_missing_object_fails_only_its_pages(server):
    with towline.Agent("native") as agent:
        agent.configure("s3", **server.settings, part_size="5 MiB")
        source, back = random_bytes(100 * PAGE), np.zeros(200 * PAGE, "uint8")
        stored, absent = agent.open_object("native"), agent.open_object("absent")
        agent.write(agent.register(source).pages(PAGE), stored.pages(PAGE, 100)).wait()
        assert server.get("native") == source.tobytes()
        found, missing = agent.query_objects(["native", "absent"])
        assert (found.size, missing) == (source.size, None)

        both = towline.pages_of([absent, stored], PAGE, 100)
        transfer = agent.read(agent.register(back).pages(PAGE), both)
        with pytest.raises(towline.NotFoundError, match='"absent"'):
            transfer.wait()
        assert transfer.failures() == dict.fromkeys(range(100), towline.NotFoundError)
        assert np.array_equal(back[100 * PAGE :], source)


def test_a_process_exits_cleanly_in_the_middle_of_a_transfer(server):
    script = f"""
import ctypes, hashlib, towline
hashlib.sha256()  # OpenSSL now has an exit handler
agent = towline.Agent("leaver")
agent.configure("s3", **{server.settings!r})
pages = agent.register(bytearray(400000)).pages(4)
stored = agent.open_object("leaver")
agent.write(pages, stored.pages(4, 100000)).wait()
transfer = agent.read(pages, stored.pages(4, 100000), merge=False)
agent.query_objects(["leaver"] * 100)  # it would wait for a read of under 64 KiB
assert not transfer.done()
ctypes.CDLL(None).exit(0)
"""
    for _ in range(5):
        subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_tow_bench_moves_and_verifies_an_object(server, build):
    settings = server.settings
    os.environ["AWS_ENDPOINT_URL"] = settings["endpoint_override"]
    os.environ["AWS_DEFAULT_BUCKET"] = settings["bucket"]
    os.environ["AWS_ACCESS_KEY_ID"] = settings["access_key"]
    os.environ["AWS_SECRET_ACCESS_KEY"] = settings["secret_key"]
    small = ["--pool", "16M", "--blocks", "100", "--block-size", "4K", "--samples", "1"]
    command = [build / "tow", "bench", "--route", "s3", *small]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert said.count("verified") == 2
    assert len(server.rclone("cat", f"s3:{s3_server.BUCKET}/towline-bench").stdout) == 409600
