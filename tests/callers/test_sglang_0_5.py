"""SGLang 0.5.12's HiCache, which deregisters neither its files nor its temporary tensors."""

import os
import weakref

import torch
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig
from sglang.srt.mem_cache.storage.nixl.hicache_nixl import HiCacheNixl


def test_hicache_files(tmp_path):
    plugin = {"plugin": {"posix": {"active": True}}}
    config = HiCacheStorageConfig(0, 1, 0, 1, 0, 1, False, False, False, "m", extra_config=plugin)
    cache, made = HiCacheNixl(config, str(tmp_path)), []
    for key in range(1500):
        page = torch.full((1024,), key)
        assert cache.set(str(key), page)
        made.append(weakref.ref(page.untyped_storage()))
    for key in (0, 1499, 0, 700):
        assert (cache.get(str(key), torch.empty(1024, dtype=torch.int64)) == key).all()
    assert cache.exists("5") and not cache.exists("absent")
    assert sum(storage() is not None for storage in made) < 50
    assert len(os.listdir("/proc/self/fd")) < 200
