"""A small language model is trained in float32, while two workers follow it in bfloat16. After each
step they pull what has changed, and give the same logits as the trainer's weights. Needs torch.
"""

import multiprocessing
import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import towline

VOCABULARY, WIDTH, STEPS, WORKERS = 512, 256, 5, 2
TOKENS = torch.arange(64)[None] ** 2 % VOCABULARY


def make_model() -> Any:
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 512, 0.0, batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))


def logits_of(model: Any) -> Any:
    with torch.no_grad():
        return model.eval()(TOKENS).float().numpy()


def train(agent: towline.Agent, mailboxes: list[Any]) -> None:
    model, reference = make_model(), make_model().bfloat16()
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-6)
    weights = agent.tensors(model.state_dict())
    for mailbox in mailboxes:
        mailbox.put(weights.share())
    for _ in range(STEPS):
        optimiser.zero_grad()
        F.cross_entropy(model(TOKENS)[0, :-1], TOKENS[0, 1:]).backward()
        optimiser.step()
        weights.publish(dtype=torch.bfloat16)

        # Only so that the workers can check themselves.
        reference.load_state_dict(model.state_dict())
        for mailbox in mailboxes:
            mailbox.put(logits_of(reference))

        weights.wait_readers(WORKERS, timeout=120)  # without this, a slow worker would skip steps


def follow(agent: towline.Agent, mailbox: Any) -> None:
    model = make_model().bfloat16()
    size = sum(weight.nbytes for weight in model.parameters())
    weights, trainer = agent.tensors(model.state_dict()), agent.attach(mailbox.get(timeout=120))
    version = None
    for _ in range(STEPS):
        agent.wait_version(trainer, after=version, timeout=120)
        # On one host a whole copy is faster, so Towline would not choose deltas by itself.
        pull = agent.pull(weights, trainer, cast=True, deltas=True).wait()
        version = pull.version
        same = (logits_of(model) == mailbox.get(timeout=120)).all()
        moved = f"has version {version} for {pull.update().received_bytes / size:.1%} of the bytes"
        verdict = f"its logits are {'equal' if same else 'NOT equal'} to the trainer's"
        print(f"{agent.name} {moved}, and {verdict}.\n", end="", flush=True)
        if not same:
            sys.exit(1)


def run(name: str, role: Any, mail: Any) -> None:
    torch.set_num_threads(1)
    with towline.Agent(name) as agent:
        role(agent, mail)


def main() -> int:
    context = multiprocessing.get_context("fork")
    mailboxes = [context.Queue() for _ in range(WORKERS)]
    roles: list[Any] = [(f"Worker {i}", follow, mailbox) for i, mailbox in enumerate(mailboxes)]
    processes = [
        context.Process(target=run, args=role) for role in (("Trainer", train, mailboxes), *roles)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return any(process.exitcode for process in processes)


if __name__ == "__main__":
    sys.exit(main())
