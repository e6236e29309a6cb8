"""What each version of each format looks like when stored. Samples are added, and never changed."""

import base64
import contextlib
import json
import pickle
import subprocess
from pathlib import Path

import etcd_server
import pytest

import nixl
import towline
from towline import _core

SAMPLES = Path(__file__).parents[1] / "samples"
KEY = "a key for tests and for nothing else\n"

# The agent "sample" has four regions of 2 MiB: adopted with unaligned ends, ordinary, read-only,
# and closed to peers.
BASE, SIZE = 0x10000000, 2 << 20
REGIONS = [(BASE + 16, SIZE, 0), *((BASE + 2 * SIZE * i, SIZE, 0) for i in (1, 2, 3))]
ROWS = [(4096, 512, 0, b"a key"), (2**63, 1, 7, b""), (8192, 512, 0, b"\0\xff")]


def sample(name):
    return (SAMPLES / name).read_bytes()


def assert_knows_all_regions(agent):
    blocks = agent.blocks(REGIONS, "sample")
    agent.read(bytearray(SIZE), blocks[0], post=False)
    agent.write(bytearray(SIZE), blocks[1], post=False)
    with pytest.raises(towline.DeniedError, match="read-only"):
        agent.write(bytearray(SIZE), blocks[2], post=False)
    with pytest.raises(towline.DeniedError, match="may not read"):
        agent.read(bytearray(SIZE), blocks[3], post=False)
    with pytest.raises(towline.NotRegisteredError):
        agent.blocks([(BASE, 17, 0)], "sample")


@pytest.mark.parametrize("name", ["metadata-1.bin", "metadata-ucx-1.bin"])
def test_full_metadata(name):
    with towline.Agent("reader") as agent:
        assert agent.load(sample(name)) == "sample"
        assert_knows_all_regions(agent)


def test_partial_metadata():
    with towline.Agent("reader") as agent:
        agent.load(sample("metadata-partial-1.bin"))
        assert len(agent.blocks(REGIONS[1:2], "sample")) == 1
        with pytest.raises(towline.NotRegisteredError):
            agent.blocks(REGIONS[:1], "sample")


@pytest.mark.parametrize("name", ["blocks-1.bin", "blocks-2.bin"])
def test_shared_blocks(name):
    with towline.Agent("reader") as agent:
        blocks = agent.attach(sample(name))
        assert (blocks.peer, len(blocks)) == ("sample", 8)


def test_shared_tensors():
    with towline.Agent("reader") as agent:
        theirs = agent.attach(sample("tensors-1.bin"))
        columns = ("float32", (6, 4), ((6, 8), (0, 4)), False)
        assert theirs.peer == "sample"
        assert dict(theirs) == {
            "columns": columns,
            "tied": columns,
            "empty": ("int16", (0, 3), ((5, 3), (5, 0)), False),
            "scalar": ("float64", (), ((), ()), False),
        }
        landing = dict.fromkeys(["columns", "tied"], towline.zeros((6, 4), "float32"))
        ours = agent.tensors(landing, dict.fromkeys(landing, theirs["tied"].shard))
        assert agent.pull(ours, theirs, post=False).progress().bytes == 6 * 4 * 4
        with pytest.raises(towline.DeniedError):
            agent.push(ours, theirs, post=False)


@pytest.mark.parametrize(("name", "width"), [("transfer", 3), ("registration", 4)])
def test_lists(name, width):
    blocks = _core.list_load(sample(f"list-{name}-1.bin"), width == 4)
    assert _core.list_shape(blocks) == (3, len(ROWS))
    assert [_core.list_get(blocks, i)[:width] for i in range(3)] == [row[:width] for row in ROWS]
    pickled = sample(f"list-{name}-1.pickle")
    for found in pickle.loads(pickled), nixl.nixl_agent("reader").deserialize_descs(pickled):
        assert [found[i][:3] for i in range(found.descCount())] == [row[:3] for row in ROWS]


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with etcd_server.serve(tmp_path_factory.mktemp("etcd")) as url:
        for key, value in json.loads(sample("etcd-1.json")).items():
            put = ["etcdctl", f"--endpoints={url}", "--command-timeout=30s", "put", key]
            put += [] if value else [""]
            subprocess.run(put, input=base64.b64decode(value), check=True, capture_output=True)
        yield url


@pytest.mark.parametrize("label", ["metadata", "split", "sealed"])
def test_etcd_entries(etcd, tmp_path, label):
    (tmp_path / "key").write_text("".join(KEY.split()).encode().hex())  # as CHANGELOG.md says
    key_file = tmp_path / "key" if label == "sealed" else None
    with (
        towline.Agent("reader", key_file=key_file) as agent,
        towline.Discovery(agent, etcd_endpoints=etcd) as discovery,
    ):
        discovery.lookup("sample", label)
        assert_knows_all_regions(agent)


def test_metadata_in_a_series():
    """The regions are 8 KiB apart. Number n has n + 1 bytes, and is read-only if n is odd."""
    with towline.Agent("reader") as agent:
        assert agent.load(sample("metadata-series-2.bin")) == "sample"
        blocks = agent.blocks([(BASE + 8192 * n, n + 1, 0) for n in range(600)], "sample")
        for n in range(0, 600, 2):
            # The sample's only address is the loopback of the host that wrote it. Access is judged
            # before a route is sought.
            with contextlib.suppress(towline.NoRouteError):
                agent.write(bytearray(n + 1), blocks[n], post=False)
            with pytest.raises(towline.DeniedError, match="read-only"):
                agent.write(bytearray(n + 2), blocks[n + 1], post=False)
        with pytest.raises(towline.NotRegisteredError):
            agent.blocks([(BASE + 8192 * 300, 302, 0)], "sample")
