"""vLLM's transports for host memory."""

import pages
import pytest
from vllm.distributed.ec_transfer.ec_connector.cpu.data.nixl import NixlDataTransport
from vllm.distributed.nixl_utils import check_nixl_version, is_nixl_available
from vllm.v1.kv_offload.tiering.p2p.data.nixl import NixlTransport


def test_version_check():
    assert is_nixl_available()
    check_nixl_version("1.5.0")
    with pytest.raises(RuntimeError, match=r"1\.5\.2"):
        check_nixl_version("99")


def offload_tier(name, seed):
    cache = pages.filled(seed)
    return cache, NixlTransport(name, memoryview(cache))


@pytest.fixture
def tier(other):
    other("cache, tier = module.offload_tier('b', 2)")
    _, tier = offload_tier("a", 1)
    layout = other("tier.get_agent_metadata(), tier.base_addr, tier.num_blocks, tier.block_len")
    tier.add_remote_peer("b", *layout)
    yield tier
    tier.close()


def test_kv_offload_to_a_peer(tier, other, until):
    number = tier.write_blocks("b", [3, 9, 10], [60, 0, 1])
    until(lambda: number in tier.poll().done)
    assert other("cache.tobytes()") == pages.mixed(2, [60, 0, 1], 1, [3, 9, 10])


def test_kv_offload_to_a_dead_peer_fails(tier, other, until):
    number = tier.write_blocks("b", [0], [0])
    until(lambda: number in tier.poll().done)
    other.kill()

    def fails():
        number = tier.write_blocks("b", [1], [1])
        return number is None or number in until(lambda: ended(tier.poll())).failed

    def ended(result):
        return result if result.done or result.failed else None

    until(fails)


def encoder_cache(name, seed):
    cache = pages.filled(seed)
    return cache, NixlDataTransport(name, cache.ctypes.data, *cache.shape, cache.nbytes)


def test_encoder_cache_read(other, until):
    other("cache, source = module.encoder_cache('b', 2)")
    cache, reader = encoder_cache("a", 1)
    peer = reader.add_remote_peer(
        *other("source.get_agent_metadata(), source.get_mem_descriptor()")
    )
    handle = reader.post_read([5, 6, 40], peer, [63, 2, 3], b"read")
    until(lambda: reader.check_xfer_state(handle) == "DONE")
    assert cache.tobytes() == pages.mixed(1, [5, 6, 40], 2, [63, 2, 3])
    assert until(lambda: other("source.get_new_notifs()")) == {"a": [b"read"]}
    reader.release_xfer_handle(handle)
    reader.remove_remote_peer(peer)
    reader.deregister()
