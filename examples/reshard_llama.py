"""A small Llama is trained with FSDP2 on two ranks, and pulled by two tensor-parallel workers that
fuse qkv and gate_up, and tie the head to the embedding. Both give the same logits. Needs torch.

Both models compute in float64, so that the order of the workers' sums does not show in float32.
"""

import multiprocessing
import os
import sys
import tempfile
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard

import towline

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, HEAD = 96, 64, 176, 2, 8, 4, 8
RANKS = 2
TOKENS = torch.arange(12)[None] * 7 % VOCABULARY
QKV = {"q": HEADS * HEAD, "k": KV_HEADS * HEAD, "v": KV_HEADS * HEAD}
GATE_UP = {"gate": HIDDEN, "up": HIDDEN}

# ---- The transfer.


def offer(agent: towline.Agent, model: Any) -> bytes:
    return agent.tensors(model.named_parameters()).share()  # DTensors know their own shards


def fetch(agent: towline.Agent, model: Any, rank: int, blobs: list[bytes]) -> None:
    views = dict(model.state_dict())
    for index in range(LAYERS):  # a fused weight is given as views, under the trainer's names
        for fused, parts in ("qkv", QKV), ("gate_up", GATE_UP):
            pieces = split(views.pop(f"layers.{index}.{fused}"), parts, 0)
            views |= {f"layers.{index}.{part}": piece for part, piece in pieces.items()}
    shards = {
        name: towline.Shard.along(view.shape, int(name.endswith((".o", ".down"))), rank, RANKS)
        for name, view in views.items()
        if not name.endswith("norm")
    }
    agent.pull(agent.tensors(views, shards), map(agent.attach, blobs), notify="done").wait()


# ---- The two models.


def split(fused: Any, parts: dict[str, int], dimension: int) -> dict[str, Any]:
    """A worker's share of each part."""
    pieces = fused.split([size // RANKS for size in parts.values()], dimension)
    return dict(zip(parts, pieces, strict=True))


def weight(*shape: int) -> Any:
    return nn.Parameter(torch.randn(shape) / shape[-1] ** 0.5 + (len(shape) == 1))


def linear(x: Any, matrix: Any) -> Any:
    return F.linear(x, matrix.double())


def norm(x: Any, scale: Any) -> Any:
    return F.rms_norm(x, [WIDTH], scale.double(), 1e-6)


def summed(x: Any) -> Any:
    dist.all_reduce(x)
    return x


def attend(q: Any, k: Any, v: Any) -> Any:
    q, k, v = (x.unflatten(-1, (-1, HEAD)).transpose(1, 2) for x in (q, k, v))
    angles = torch.arange(q.shape[2])[:, None] / 1e4 ** (
        torch.arange(HEAD) % (HEAD // 2) * 2 / HEAD
    )
    signs = torch.arange(HEAD) // (HEAD // 2) * 2 - 1
    q, k = (x * angles.cos() + x.roll(HEAD // 2, -1) * signs * angles.sin() for x in (q, k))
    heads = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return heads.transpose(1, 2).flatten(2)


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = weight(WIDTH), weight(WIDTH)
        self.q, self.k, self.v = (weight(size, WIDTH) for size in QKV.values())
        self.gate, self.up = (weight(size, WIDTH) for size in GATE_UP.values())
        self.o, self.down = weight(WIDTH, QKV["q"]), weight(WIDTH, HIDDEN)

    def forward(self, x: Any) -> Any:
        y = norm(x, self.attention_norm)
        x = x + linear(attend(linear(y, self.q), linear(y, self.k), linear(y, self.v)), self.o)
        y = norm(x, self.mlp_norm)
        return x + linear(F.silu(linear(y, self.gate)) * linear(y, self.up), self.down)


class ParallelLayer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = weight(WIDTH), weight(WIDTH)
        self.qkv = weight(sum(QKV.values()) // RANKS, WIDTH)
        self.gate_up = weight(sum(GATE_UP.values()) // RANKS, WIDTH)
        self.o, self.down = weight(WIDTH, QKV["q"] // RANKS), weight(WIDTH, HIDDEN // RANKS)

    def forward(self, x: Any) -> Any:
        qkv = split(linear(norm(x, self.attention_norm), self.qkv), QKV, -1)
        x = x + summed(linear(attend(**qkv), self.o))
        gate, up = split(linear(norm(x, self.mlp_norm), self.gate_up), GATE_UP, -1).values()
        return x + summed(linear(F.silu(gate) * up, self.down))


class Llama(nn.Module):  # type: ignore[misc]
    """With a `rank` it is a worker's, and has that part of the vocabulary and of the logits."""

    def __init__(self, rank: int | None = None) -> None:
        super().__init__()
        self.rank = rank
        self.embedding = self.head = weight(VOCABULARY // (1 if rank is None else RANKS), WIDTH)
        layers = [Layer() if rank is None else ParallelLayer() for _ in range(LAYERS)]
        self.layers, self.norm = nn.Sequential(*layers), weight(WIDTH)

    def forward(self, tokens: Any) -> Any:
        chosen = F.one_hot(tokens, VOCABULARY).double()
        if self.rank is None:
            x = chosen @ self.embedding.double()
        else:
            x = summed(chosen.chunk(RANKS, -1)[self.rank] @ self.embedding.double())
        return linear(norm(self.layers(x), self.norm), self.head).float()


# ---- The four processes.


def train(rank: int, agent: towline.Agent, mailboxes: list[Any]) -> None:
    torch.manual_seed(0)
    model = Llama()
    for part in (*model.layers, model):
        fully_shard(part, reshard_after_forward=True)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    F.cross_entropy(model(TOKENS)[0, :-1], TOKENS[0, 1:]).backward()
    optimiser.step()
    with torch.no_grad():
        logits = model(TOKENS).numpy()
    for mailbox in mailboxes:
        mailbox.put((offer(agent, model), logits))
    for _ in mailboxes:
        agent.receive(120)  # the weights must stay until they have been read


def serve(rank: int, agent: towline.Agent, mailboxes: list[Any]) -> None:
    model = Llama(rank)
    blobs, logits = zip(*(mailboxes[rank].get(timeout=120) for _ in range(RANKS)), strict=True)
    fetch(agent, model, rank, list(blobs))
    with torch.no_grad():
        same = torch.equal(model(TOKENS), torch.from_numpy(logits[0]).chunk(RANKS, -1)[rank])
    print(f"Worker {rank}'s logits are {'equal' if same else 'NOT equal'} to the trainer's.")
    if not same:
        sys.exit(1)


def run(role: Any, rank: int, folder: str, mailboxes: list[Any]) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    meeting = f"file://{folder}/{role.__name__}"
    dist.init_process_group("gloo", meeting, world_size=RANKS, rank=rank)
    with towline.Agent(f"{role.__name__} {rank}") as agent:
        role(rank, agent, mailboxes)
    dist.destroy_process_group()


def main() -> int:
    context = multiprocessing.get_context("fork")
    mailboxes = [context.Queue() for _ in range(RANKS)]
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=run, args=(role, rank, folder, mailboxes))
            for role in (train, serve)
            for rank in range(RANKS)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    return any(process.exitcode for process in processes)


if __name__ == "__main__":
    sys.exit(main())
