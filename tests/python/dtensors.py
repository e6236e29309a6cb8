"""usage: dtensors.py FOLDER

Four ranks hold DTensors with many placements. Each pulls every tensor into other placements, and
compares it with what torch makes. It runs in the interpreter that has torch.
"""

import itertools
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import towline

RANKS = 4


def rank_main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", world_size=RANKS, rank=rank)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    line, half = init_device_mesh("cpu", (RANKS,)), DeviceMesh("cpu", [1, 3])
    kinds = Shard(0), Shard(1), Replicate()
    layouts = [(mesh, pair) for pair in itertools.product(kinds, kinds)]
    layouts += [(line, [Shard(0)]), (line, [Shard(-1)]), (half, [Shard(0)])]
    torch.manual_seed(0)
    wholes, theirs, ours = {}, {}, {}
    for shape, (index, layout) in itertools.product([(8, 12), (5, 3), (1, 2)], enumerate(layouts)):
        name = f"{shape} {index}"
        wholes[name] = torch.randn(shape)
        theirs[name] = distribute_tensor(wholes[name], *layout, src_data_rank=None)
        ours[name] = distribute_tensor(torch.zeros(shape), *layouts[index - 5], src_data_rank=None)
    for rows in 8, 10:  # FSDP2 over tensor parallelism, whose shards are strided
        module = torch.nn.Linear(6, rows, bias=False)
        wholes[str(rows)] = module.weight.detach().clone()
        fully_shard(parallelize_module(module, mesh["tp"], ColwiseParallel()), mesh=mesh["dp"])
        theirs[str(rows)] = module.state_dict()["weight"]
        ours[str(rows)] = distribute_tensor(torch.zeros(rows, 6), line, [Shard(1)])

    with towline.Agent(f"rank {rank}") as agent:
        blobs = [None] * RANKS
        dist.all_gather_object(blobs, agent.tensors(theirs).share())
        agent.pull(agent.tensors(ours), map(agent.attach, blobs)).wait()
        dist.barrier()
        for name, found in ours.items():
            layout = found.device_mesh, found.placements
            expected = distribute_tensor(wholes[name], *layout, src_data_rank=None)
            assert torch.equal(found.to_local(), expected.to_local()), name
        try:
            agent.tensors({"sum": DTensor.from_local(torch.ones(2), line, [Partial()])})
        except towline.InvalidError as error:
            os.write(1, f"{len(ours)} {error}\n".encode())


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(rank_main, sys.argv[1:], RANKS, start_method="fork")
