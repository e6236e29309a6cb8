"""SGLang's KV managers, set up as its launcher does for a single rank."""

import importlib

from sglang.srt.disaggregation.base.conn import KVArgs
from sglang.srt.disaggregation.utils import DisaggregationMode
from sglang.srt.distributed.device_communicators import mooncake_transfer_engine
from sglang.srt.runtime_context import get_context, get_parallel


def configure(port=0):
    settings = {"device": "cpu", "host": "127.0.0.1", "disaggregation_bootstrap_port": port}
    arguments = get_context().override_server_args(**settings).install()
    ranks = {
        f"{kind}_rank": 0 for kind in ("attn_tp", "attn_cp", "attn_dp", "attn_dcp", "tp", "pp")
    }
    get_parallel().override_permanently(pp_group=None, **ranks)
    return arguments


def part(backend, name):
    """One of the classes of the backend "Nixl" or "Mooncake", such as "Sender"."""
    module = importlib.import_module(f"sglang.srt.disaggregation.{backend.lower()}.conn")
    return getattr(module, f"{backend}KV{name}")


def manager(backend, mode, port, cache):
    """`cache` has arrays of pages: the keys of each layer, the values, and the first tokens."""
    args = KVArgs()
    for name, parts in (("kv", cache[:-1]), ("aux", cache[-1:])):
        setattr(args, f"{name}_data_ptrs", [one.ctypes.data for one in parts])
        setattr(args, f"{name}_data_lens", [one.nbytes for one in parts])
        setattr(args, f"{name}_item_lens", [one[0].nbytes for one in parts])
    for name in KVArgs.__annotations__:
        if name.startswith("state_") or name == "kv_layer_ids":
            setattr(args, name, [])
    vars(args).update(engine_rank=0, gpu_id=0, system_dp_rank=0, pp_rank=0, prefill_start_layer=0)
    vars(args).update(page_size=1, kv_head_num=1, total_kv_head_num=1, kv_cache_dtype_str="auto")
    vars(args).update(ib_device=None, rust_http_port=None, prefill_end_layer=None)
    args.kv_data_mem_kinds = ["DRAM"] * (len(cache) - 1)
    if backend == "Mooncake":
        mooncake_transfer_engine.init_mooncake_transfer_engine("127.0.0.1")
    return part(backend, "Manager")(args, DisaggregationMode(mode), configure(port))
