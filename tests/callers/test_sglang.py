"""SGLang's prefill to decode hand-over with its KV cache in host memory, and its HiCache."""

import numpy as np
import pages
import pytest
import torch
from sglang.srt.disaggregation.base.conn import KVPoll
from sglang.srt.mem_cache.device_pool_info import KVBufferLayout, KVBuffers, MHABufferInfo
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.storage.nixl.hicache_nixl import HiCacheNixl
from sglang_ranks import configure, manager, part


def cache_of(seed):
    return [pages.filled(seed + number) for number in range(3)]


@pytest.mark.parametrize("backend", ["Nixl", "Mooncake"])
def test_prefill_to_decode(other, port, until, backend):
    number = port()
    address = f"127.0.0.1:{number}"
    other("from sglang_ranks import *", backend=backend, port=number, address=address)
    other("server = part(backend, 'BootstrapServer')('127.0.0.1', port)")
    other("cache = module.cache_of(10); prefill = manager(backend, 'prefill', port, cache)")
    cache = cache_of(20)
    decode = manager(backend, "decode", number, cache)
    until(lambda: decode.try_ensure_parallel_info(address))
    other("sender = part(backend, 'Sender')(prefill, address, 7)")
    receiver = part(backend, "Receiver")(decode, address, 7)
    receiver.init(0)
    receiver.send_metadata(np.array([5, 6, 40], "int32"), aux_index=2)
    until(lambda: other("sender.poll()") == KVPoll.WaitingForInput)
    other("sender.init(3, 9), sender.send(module.np.array([0, 30, 31], 'int32'))")
    until(lambda: receiver.poll() in (KVPoll.Success, KVPoll.Failed))
    assert receiver.poll() == KVPoll.Success
    for at in range(2):
        assert cache[at].tobytes() == pages.mixed(20 + at, [5, 6, 40], 10 + at, [0, 30, 31])
    assert cache[2].tobytes() == pages.mixed(22, [2], 12, [9])


def host_pool(layout):
    k, v = (tuple(torch.zeros(64, 4, 64) for _ in range(2)) for _ in range(2))
    k_at, v_at = (torch.tensor([t.data_ptr() for t in one], dtype=torch.uint64) for one in (k, v))
    buffers = KVBuffers(k=k, v=v, k_data_ptrs=k_at, v_data_ptrs=v_at, layout=KVBufferLayout.NHD)
    shape = {"page_size": 4, "head_num": 4, "head_dim": 64, "v_head_dim": 64}
    info = MHABufferInfo(buffers=buffers, dtype=torch.float32, device=torch.device("cpu"), **shape)
    return MHATokenToKVPoolHost(
        info, 2, 0, 4, layout, False, device_capacity_tokens=64, start_layer=0, end_layer=2
    )


def store_and_load(directory, layout, settings):
    configure()
    settings["l3_cleaner_enabled"] = False  # it would delete the files on a well-filled disk
    first = layout == "page_first"
    config = HiCacheStorageConfig(0, 1, 0, 1, 0, 1, False, False, first, "m", extra_config=settings)
    pool, cache = host_pool(layout), HiCacheNixl(config, str(directory))
    pool.kv_buffer.normal_()
    cache.register_mem_pool_host(pool)
    keys = ["ab12", "cd34", "ef56"]
    assert cache.batch_set_v1(keys, torch.arange(12)) == [True] * 3
    assert cache.batch_exists([*keys, "0000"]) == 3
    assert cache.batch_get_v1(keys, torch.arange(40, 52)) == [True] * 3
    for at in (0, 4, 8):
        assert torch.equal(pool.get_data_page(at), pool.get_data_page(40 + at))
    assert cache.batch_get_v1(["0000"], torch.arange(4)) == [False]
    cache.close()


@pytest.mark.parametrize("layout", ["page_first", "layer_first"])
@pytest.mark.parametrize("direct", [False, True])
def test_hicache_files(tmp_path, layout, direct):
    store_and_load(tmp_path, layout, {"use_direct_io": direct})


def test_hicache_objects(tmp_path, bucket):
    store_and_load(tmp_path, "page_first", {"plugin": {"obj": {"active": True, **bucket}}})
