"""LMCache's transfer channels and its storage agent."""

import pages
import pytest
import torch
from lmcache.inprocess.v1.transfer_channel.nixl_channel import NixlChannel
from lmcache.v1.distributed.internal_api import L1MemoryDesc
from lmcache.v1.distributed.l2_adapters.nixl_store_l2_adapter import NixlStorageAgent
from lmcache.v1.distributed.transfer_channel.impl.nixl_impl import NixlTransferChannelContext
from lmcache.v1.memory_management import MemoryObjMetadata, TensorMemoryObj


def described(cache):
    return L1MemoryDesc(ptr=cache.ctypes.data, size=cache.nbytes, align_bytes=pages.SIZE)


def peer_context(url, seed):
    cache = pages.filled(seed)
    return cache, NixlTransferChannelContext(described(cache), url, url)


def test_read_from_a_peer(other, port, until):
    url = f"127.0.0.1:{port()}"
    other("cache, context = module.peer_context(url, 2)", url=url)
    cache, context = peer_context(f"127.0.0.1:{port()}", 1)
    client = context.get_transfer_channel_client(url)
    here, there = (
        context.get_transfer_channel_address([(first * pages.SIZE, 2 * pages.SIZE)])
        for first in (7, 30)
    )
    task = client.submit_read(here, there)
    assert until(lambda: client.query_read_status(task).succeeded_mask) == [True]
    assert cache.tobytes() == pages.mixed(1, [7, 8], 2, [30, 31])
    context.close()


def channel(role, url, seed):
    """Its host memory has the rank as its device."""
    cache = pages.filled(seed)
    layout = {"buffer_ptr": cache.ctypes.data, "buffer_size": cache.nbytes}
    return cache, NixlChannel(
        device="cpu", role=role, align_bytes=pages.SIZE, tp_rank=1, peer_init_url=url, **layout
    )


def test_prefill_to_decode(other, port):
    url = f"127.0.0.1:{port()}"
    other("cache, receiver = module.channel('receiver', url, 2)", url=url)
    cache, sender = channel("sender", None, 1)
    sender.lazy_init_peer_connection("sender", "receiver", url)
    shape = torch.Size([pages.SIZE])
    chunks = [
        TensorMemoryObj(
            torch.from_numpy(cache[at]),
            MemoryObjMetadata(shape, torch.uint8, at, pages.SIZE, 1),
            None,
        )
        for at in (4, 20)
    ]
    sender.batched_write(chunks, {"receiver_id": "receiver", "remote_indexes": [9, 1]})
    assert other("cache.tobytes()") == pages.mixed(2, [9, 1], 1, [4, 20])
    sender.close()


def store_and_load(backend, parameters):
    cache = pages.filled(1)
    agent = NixlStorageAgent("cpu", backend, parameters, 16, described(cache))
    slots = agent.get_storage_indices(3)
    for make, at in (
        (agent.get_mem_to_storage_handle, [1, 2, 50]),
        (agent.get_storage_to_mem_handle, [9, 30, 31]),
    ):
        handle = make(at, slots)
        agent.post_blocking(handle)
        agent.release_handle(handle)
    assert cache.tobytes() == pages.mixed(1, [9, 30, 31], 1, [1, 2, 50])
    agent.close()


@pytest.mark.parametrize("direct", ["false", "true"])
def test_files(tmp_path, direct):
    store_and_load("POSIX", {"file_path": str(tmp_path), "use_direct_io": direct})


def test_objects(bucket):
    store_and_load("OBJ", bucket)
