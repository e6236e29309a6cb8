"""A prefill process runs a prompt through a real model and hands the KV cache to a decode process,
which generates the same tokens as a single process does. Needs torch and transformers.

usage: kv_handoff.py [MODEL]
"""

import multiprocessing
import sys
from multiprocessing.connection import Connection
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import towline

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A towline is the rope that a tugboat uses to pull a ship. It has to be strong because"
NEW_TOKENS = 24


def load_model() -> Any:
    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()


def run_prompt(model: Any) -> tuple[int, Any]:
    """The first new token, and the prompt's KV cache."""
    output = model(**AutoTokenizer.from_pretrained(MODEL)(PROMPT, return_tensors="pt"))
    return int(output.logits[0, -1].argmax()), output.past_key_values


def generate(model: Any, token: int, cache: Any) -> list[int]:
    tokens = [token]
    while len(tokens) < NEW_TOKENS:
        logits = model(torch.tensor([tokens[-1:]]), past_key_values=cache).logits
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def prefill(pipe: Connection) -> None:
    token, cache = run_prompt(load_model())
    kv = torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])
    with towline.Agent("prefill") as agent:
        pipe.send((token, kv.shape, agent.register(kv).pages().share()))
        agent.receive()  # the cache must stay until it has been read


def main() -> int:
    context = multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    context.Process(target=prefill, args=(other_end,)).start()
    other_end.close()
    model = load_model()

    token, shape, shared = pipe.recv()
    kv = torch.empty(shape)
    with towline.Agent("decode") as agent:
        transfer = agent.read(
            agent.register(kv).pages(), agent.attach(shared), notify="got it"
        ).wait()
        print(f"{transfer.telemetry().bytes} bytes of KV cache came over {transfer.route}")
    cache = DynamicCache(config=model.config)
    for layer, (keys, values) in enumerate(kv):
        cache.update(keys, values, layer)

    tokens = generate(model, token, cache)
    same = tokens == generate(model, *run_prompt(model))
    print(PROMPT + AutoTokenizer.from_pretrained(MODEL).decode(tokens))
    print("The tokens are", "the same as" if same else "NOT those of", "a single process.")
    return not same


if __name__ == "__main__":
    sys.exit(main())
