"""torch with a model or a GPU, in the environment that also holds vLLM."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import nixl
import towline


def test_tensors_move_without_a_copy():
    source = towline.zeros((8, 4, 16), torch.bfloat16).normal_()
    target = torch.zeros_like(source)
    with towline.Agent("a") as a, towline.Agent("b") as b:
        theirs = a.attach(b.register(source).pages().share())
        transfer = a.read(a.register(target).pages()[torch.tensor([1, 0])], theirs[[6, 7]]).wait(30)
        assert transfer.route == "map"
        with pytest.raises(towline.InvalidError, match="contiguous"):
            a.register(target[:, ::2])
    assert torch.equal(target[[1, 0]], source[6:]) and not target[2:].any()


def test_nixl_takes_tensors_and_lists_of_them():
    agent, tensor = nixl.nixl_agent("a"), torch.arange(40.0).view(4, 10)
    assert agent.register_memory(tensor)[0] == (tensor.data_ptr(), 160, 0, b"")
    lists = (
        agent.get_xfer_descs([tensor[0], tensor[1]]),
        agent.get_xfer_descs([tensor[3], tensor[2]]),
    )
    assert agent.transfer(agent.initialize_xfer("READ", *lists, "a")) == "DONE"
    assert tensor[:, 0].tolist() == [30, 20, 20, 30]
    assert agent.get_xfer_descs(tensor[:, ::2]) is None


def test_the_handoff_example_generates_the_same_tokens():
    example = Path(__file__).parents[2] / "examples/kv_handoff.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=600)
    print(output)
    assert "The tokens are the same as a single process." in output


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_tensors_move_after_the_kernels_that_fill_them():
    source, target = (torch.zeros(64, 1 << 20, device="cuda") for _ in range(2))
    with towline.Agent("a") as a, towline.Agent("b") as b:
        ours, theirs = a.register(source).pages(), a.attach(b.register(target).pages().share())
        for _ in range(100):
            source += 1
        a.write(ours, theirs, after=torch.cuda.current_stream()).wait(30)
    assert (target == 100).all()
