"""Real torch tensors on the CPU, in the interpreter that `make torch-tools` installs."""

import os
import subprocess
from pathlib import Path

import pytest
from other_process import Other

import nixl
import towline

START = """
import sys
sys.path.insert(0, packages)
import gc, warnings, torch, nixl, towline
warnings.simplefilter("ignore")
def error(call, *args):
    try:
        call(*args)
    except Exception as raised:
        return f"{type(raised).__name__}: {raised}"
def free(tensor):
    return error(tensor.untyped_storage().resize_, 0)
"""


@pytest.fixture(scope="module")
def interpreter(build, tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    for module in (towline, nixl):
        (packages / module.__name__).symlink_to(Path(module.__file__).parent)
    with Other(build / "torch-tools/bin/python") as other:
        other(START, packages=str(packages))
        yield other


@pytest.fixture
def there(interpreter):
    interpreter("agent = towline.Agent('b', routes='ring'); tensor = torch.full((1 << 22,), 7.0)")
    yield interpreter
    interpreter("agent.close()")


def test_a_registered_storage_stays_until_it_is_deregistered(there):
    there("region, again = agent.register(tensor), agent.register(tensor[8:])")
    for call in (
        "tensor.untyped_storage().resize_, 0",
        "tensor.resize_, 1 << 23",
        "tensor.view(2, -1).share_memory_",
    ):
        assert there(f"error({call})").startswith("RuntimeError")
    with towline.Agent("a") as agent:
        copy = towline.zeros(1 << 22, "float32")
        agent.read(copy, agent.attach(there("region.pages().share()"))).wait(30)
        assert (copy == 7).all()
    there("region.close()")
    assert there("free(tensor)")
    there("again.close()")
    assert there("(free(tensor), tensor.untyped_storage().nbytes())") == (None, 0)


def test_a_storage_that_was_fixed_stays_fixed(there):
    there("view = tensor.numpy(); agent.register(tensor).close()")
    assert "not resizable" in there("free(tensor)")


def test_a_storage_stays_while_an_array_of_it_is_registered(there):
    there("region = agent.register(tensor.numpy()[8:])")
    assert "cannot move" in there("str(error(tensor.share_memory_))")
    there("region.close()")
    assert there("error(tensor.share_memory_)") is None


@pytest.mark.parametrize(
    ("strategy", "another"),
    [("file_system", "file_descriptor"), ("file_descriptor", "file_system")],
)
def test_a_registered_storage_that_is_shared_already_can_be_shared_on(there, strategy, another):
    there("choose = torch.multiprocessing.set_sharing_strategy")
    there(f"choose({strategy!r}); tensor.share_memory_(); region = agent.register(tensor)")
    there("from multiprocessing.reduction import ForkingPickler as Pickler")
    assert there("error(tensor.share_memory_)") is None
    there("Pickler.loads(Pickler.dumps(tensor))[0] = 3")
    assert there("(tensor[0].item(), tensor.data_ptr() == region.address)") == (3, True)
    there(f"choose({another!r})")
    assert "cannot move" in there("str(error(tensor.share_memory_))")


def test_an_unregistered_storage_stays_while_its_transfer_runs(there, other):
    other("import towline; agent = towline.Agent('c'); data = bytearray(4 << 22)")
    there("theirs = agent.attach(blob)", blob=other("agent.register(data).pages().share()"))
    other.freeze()
    there("transfer = agent.write(tensor, theirs)")
    assert "not resizable" in there("free(tensor)")
    other.thaw()
    there("_ = transfer.wait(30)")
    assert there("free(tensor)") is None
    assert "has been resized" in there("error(transfer.post)")


def test_the_drop_in_keeps_a_registered_storage_too(there):
    there("ours = nixl.nixl_agent('n'); regions = ours.register_memory([tensor])")
    assert "not resizable" in there("free(tensor)")
    there("ours.deregister_memory(ours.get_reg_descs(tensor))")
    assert there("free(tensor)") is None
    there("tensor = torch.ones(1 << 22); ours.register_memory(tensor); import weakref")
    there("storage = weakref.ref(tensor.untyped_storage()); del tensor")
    assert there("storage() is not None")
    there("del ours; gc.collect()")
    assert there("storage() is None")


def test_the_drop_in_lets_go_of_tensors_that_are_never_deregistered(there):
    """SGLang's HiCache has registered fresh tensors for every batch."""
    there("import weakref; ours = nixl.nixl_agent('n'); spare = torch.ones(64); tracked = []")
    there("view, whole = torch.ones(64)[8:], torch.ones(64).untyped_storage()")
    there("kept = [ours.register_memory(t) for t in (view, torch.empty(0).set_(whole))]")
    there("first = ours.register_memory([torch.ones(99), spare, spare])")
    batch = "ours.register_memory(batch := [torch.ones(1000 + n) for _ in range(4)])"
    track = "tracked += [weakref.ref(one.untyped_storage()) for one in batch]"
    there(f"for n in range(200): {batch}; {track}")
    assert there("sum(one() is not None for one in tracked)") <= 8
    assert there("[ours.check_remote_metadata('n', one.trim()) for one in kept]") == [True, True]
    there("ours.deregister_memory(first)")
    assert "NOT_FOUND" in there("error(ours.deregister_memory, first)")
    assert there("free(spare)") is None


def test_the_drop_in_keeps_memory_that_a_dropped_tensor_only_wrapped(there):
    there("import numpy; ours = nixl.nixl_agent('n'); array = numpy.ones(64); data = bytearray(64)")
    there("wrappers = torch.from_numpy(array), torch.frombuffer(data, dtype=torch.uint8)")
    there("kept = [ours.register_memory(one) for one in wrappers]; del wrappers")
    there("ours.register_memory(tensor)")
    assert there("[ours.check_remote_metadata('n', one.trim()) for one in kept]") == [True, True]


AT_A_USED_ADDRESS = """
ours, spare = nixl.nixl_agent('n'), torch.ones(8)
for _ in range(1000):
    old = ours.register_memory(torch.empty(1 << 24))
    ours.register_memory(spare)
    fresh = torch.empty(1 << 24)
    if fresh.data_ptr() == old[0][0]:
        break
assert fresh.data_ptr() == old[0][0]
"""


@pytest.mark.parametrize("given", ["fresh", "[old[0]], 'DRAM'"])
def test_a_tensor_that_was_let_go_is_not_taken_for_the_next_at_its_address(there, given):
    there(AT_A_USED_ADDRESS)
    there(f"new = ours.register_memory({given}); ours.deregister_memory(new)")
    assert not there("ours.check_remote_metadata('n', new.trim())")
    there(f"new = ours.register_memory({given}); ours.deregister_memory(old)")
    assert there("ours.check_remote_metadata('n', new.trim())")
    there("ours.deregister_memory(new)")
    assert there("free(fresh)") is None


def test_a_tensor_that_was_let_go_may_be_deregistered_by_its_address(there):
    there("ours = nixl.nixl_agent('n'); old = ours.register_memory(torch.ones(8))")
    there("ours.register_memory(tensor); rows = ours.get_reg_descs([old[0]], 'DRAM')")
    assert there("error(ours.deregister_memory, rows)") is None
    assert "NOT_FOUND" in there("error(ours.deregister_memory, rows)")


# Runs `act` in place of the next deregistration that reaches the library.
INTERCEPT = """
import os, signal, threading, weakref
from towline import _core
def intercept(act, real=_core.nx_registration):
    def call(agent, blocks, backends, adding):
        if adding:
            return real(agent, blocks, backends, adding)
        _core.nx_registration = real
        return act(lambda: real(agent, blocks, backends, adding))
    _core.nx_registration = call
ours, temporary = nixl.nixl_agent('n'), torch.ones(8)
old, storage = ours.register_memory(temporary), weakref.ref(temporary.untyped_storage())
del temporary
"""


def test_a_tensor_that_cannot_be_deregistered_yet_stays_and_fails_no_other(there):
    there(INTERCEPT)
    there("def time_out(go_on): raise nixl.nixlBackendError('a peer still has access')")
    there("intercept(time_out); ours.register_memory(tensor)")
    assert there("storage() is not None")
    there("ours.register_memory(tensor)")
    assert there("storage() is None")
    there("ours.deregister_memory(old)")
    assert "NOT_FOUND" in there("error(ours.deregister_memory, old)")


def test_a_collection_may_deregister_while_a_tensor_is_let_go(there):
    there(INTERCEPT)
    there("intercept(lambda go_on: (ours.deregister_memory(old), go_on())[1])")
    there("ours.register_memory(tensor)")
    assert there("storage() is None")
    assert "NOT_FOUND" in there("error(ours.deregister_memory, old)")


MEANWHILE = """
def in_child():
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(error(ours.register_memory, tensor) is None)
    results.append(os.waitpid(child, 0)[1])
def meanwhile(go_on):
    for work in in_child, lambda: results.append(error(ours.register_memory, tensor)):
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(30)
    seen.extend(results)
    return go_on()
results, seen = [], []
"""


def test_a_slow_deregistration_holds_up_no_other_thread_and_no_forked_child(there):
    there(INTERCEPT + MEANWHILE)
    there("intercept(meanwhile); ours.deregister_memory(old)")
    assert there("seen") == [0, None]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        ("torch.ones(4, dtype=torch.complex64).conj()", "conjugate"),
        ("torch.ones(1, dtype=torch.complex64).conj().imag", "negation"),
        ("torch.eye(4).to_sparse()", "not dense"),
        ("torch.eye(4).to_sparse_csr()", "not dense"),
        ("torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])", "not dense"),
        ("torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8)", "quantized"),
        ("torch.ones(4, device='meta')", "on meta"),
        ("torch.ones(4, 4).t()", "not contiguous"),
        ("free(tensor) or tensor", "no memory of its own"),
        ("torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))", "wraps"),
    ],
)
def test_a_tensor_whose_bytes_are_not_its_values_is_refused(there, make, words):
    there(f"odd = {make}")
    assert words in there("error(agent.register, odd)")
    assert words in there("error(agent.write, odd, agent.register(bytearray(64)).pages())")
    assert there("nixl.nixl_agent('n').get_reg_descs(odd) is None")


# ---- Named tensors.

MODEL = """
model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6))
weight, reader = model[0].weight, towline.Agent("reader")
landing = {name: torch.zeros_like(one) for name, one in model.state_dict().items()}
def pull(theirs, names=None):
    return reader.pull(reader.tensors(landing), reader.attach(theirs.share()), names=names).wait()
"""
GIVEN = {
    "state_dict": "model.state_dict()",
    "parameters": "model.state_dict(keep_vars=True)",
    "views": "{name: one[...] for name, one in model.state_dict(keep_vars=True).items()}",
    "data": "{name: one.data[...] for name, one in model.state_dict().items()}",
}


@pytest.mark.parametrize("given", GIVEN)
@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("old = weight.data; weight.data = old * 2", "0.weight"),
        ("weight.data = weight.data * 2", "0.weight"),
        ("weight.data = weight.data.t()", "0.weight"),
        ("model.double()", "0.weight"),
        ("model[0].weight = torch.nn.Parameter(weight * 2)", "0.weight"),
        ("model[1].running_var.set_(torch.ones(6))", "1.running_var"),
        ("model[1].running_var = torch.ones(6)", "1.running_var"),
    ],
)
def test_replaced_storage_is_reported_on_either_side(there, given, change, name):
    there(MODEL + f"given = {GIVEN[given]}; theirs = agent.tensors(given); plan = pull(theirs)")
    there("with torch.no_grad(): weight.mul_(3)")
    assert there("torch.equal(plan.post().wait() and landing['0.weight'], weight)")
    there("back = agent.pull(theirs, agent.attach(reader.tensors(landing).share()), post=False)")
    there(change + "; pass")
    for call in "lambda: plan.post().wait()", "theirs.share", "back.post", "theirs.publish":
        assert there(f"error({call})").startswith(
            f'NotRegisteredError: tensor "{name}" has had its storage replaced at "b"'
        )
    there("landing = {name: torch.zeros_like(one) for name, one in model.state_dict().items()}")
    there(f"theirs.close(); pull(agent.tensors({GIVEN[given]})); reader.close()")
    assert there("all(torch.equal(landing[name], one) for name, one in model.state_dict().items())")


def test_replacement_is_seen_in_a_flat_buffer_and_spares_other_tensors(there):
    there(MODEL + "flat = torch.zeros(48); weight.data = flat[:24].view(6, 4)")
    there("theirs = agent.tensors(model.state_dict()); source = reader.attach(theirs.share())")
    there("ours = reader.tensors(landing); weight.data = flat[24:].view(6, 4)")
    assert "0.weight" in there("error(lambda: reader.pull(ours, source).wait())")
    assert there("reader.pull(ours, source, names='1').wait().done()")
    there("reader.close()")


def test_a_model_is_found_in_a_frozen_heap_and_let_go(there):
    there(
        "def run():\n"
        "    model = torch.nn.Linear(3, 3); gone = weakref.ref(model); gc.freeze()\n"
        "    sets = [agent.tensors(model.state_dict()) for _ in range(2)]\n"
        "    before = [error(one.share) for one in sets]\n"
        "    old = model.bias.data; model.bias.data = old * 2\n"
        "    after = [error(one.share) for one in sets]\n"
        "    del model\n"
        "    return before, after, gone() is None\n"
        "import weakref"
    )
    for _ in range(2):
        before, after, is_freed = there("run()")
        assert before == [None, None]
        assert all('"bias" has had' in message for message in after)
        assert is_freed
    there("gc.unfreeze()")


@pytest.mark.parametrize("changed", [0, 1])
def test_parameters_on_one_storage_are_told_apart_where_they_can_be(there, changed):
    there(
        "models = [torch.nn.Linear(3, 3) for _ in range(2)]\n"
        "models[1].load_state_dict(models[0].state_dict(), assign=True)\n"
        "exact = [agent.tensors(dict(model.named_parameters())) for model in models]\n"
        f"model = models[{changed}]; aliases = agent.tensors(model.state_dict())\n"
        "model.weight.data = model.weight.data * 2"
    )
    assert '"weight" has had' in there(f"error(exact[{changed}].share)")
    assert '"weight" has had' in there("error(aliases.share)")
    assert there(f"error(exact[{1 - changed}].share)") is None


@pytest.mark.parametrize("changed", ["given['part']", "model.weight"])
def test_an_alias_is_watched_and_so_is_the_parameter_around_it(there, changed):
    there(
        "model = torch.nn.Linear(4, 6); model.register_buffer('inner', model.weight.data[1])\n"
        "given = {'part': model.state_dict()['weight'][3:]}; theirs = agent.tensors(given)\n"
        f"{changed}.data = {changed}.data * 2"
    )
    assert '"part" has had' in there("error(theirs.share)")


@pytest.mark.parametrize("call", ["pull", "push"])
def test_each_of_two_tied_names_is_watched(there, call):
    there(
        "a = torch.ones(4); b = a.detach(); ours = dict.fromkeys('ab', torch.zeros(4))\n"
        "peer = agent.attach(agent.tensors({'a': a, 'b': b}).share(writable=True))\n"
        f"plan = agent.{call}(agent.tensors(ours), peer).wait(); b.data = b * 2"
    )
    assert '"b" has had' in there("error(lambda: plan.post().wait())")


def test_a_watched_model_still_trains_and_compiles(there):
    there(
        "class Counting(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        self.calls += 1\n"
        "        return super().forward(x)\n"
        "model = Counting(3, 3); model.register_buffer('calls', torch.zeros(()))\n"
        "theirs = agent.tensors(model.state_dict())\n"
        "for run in model, torch.compile(model, backend='eager', fullgraph=True):\n"
        "    run(torch.ones(3)).sum().backward(); torch.optim.SGD(model.parameters()).step()"
    )
    assert there("error(theirs.share), model.calls.item()") == (None, 2)


def test_tensors_that_nothing_else_holds_are_not_taken_for_replaced(there):
    there(
        "def make():\n"
        "    whole = torch.ones(8)\n"
        "    with torch.inference_mode(): inferred = torch.ones(8)\n"
        "    with torch.inference_mode(): part = inferred[2:]\n"
        "    return agent.tensors({'a': whole.detach(), 'b': whole[4:], 'c': part,\n"
        "        'd': whole * 2, 'e': torch.nn.Parameter(torch.ones(3)), 'f': torch.empty(0, 3)})\n"
        "theirs = make(); gc.collect()"
    )
    assert there("error(theirs.share)") is None


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_casts_round_as_torch_does(there, dtype):
    there(
        "bits = torch.arange(-2**31, 2**31, 0x1000)[:, None] + torch.tensor([0, 1, 0xfff])\n"
        "values = bits.int().view(torch.float32)\n"
        f"expected = values.to(torch.{dtype}); landing = torch.zeros_like(expected)\n"
        "source = agent.attach(agent.tensors({'w': values}).share())\n"
        "agent.pull(agent.tensors({'w': landing}), source, cast=True).wait()\n"
        "same = landing.view(torch.int16) == expected.view(torch.int16)"
    )
    assert there("bool((same | landing.isnan() & expected.isnan()).all())")


def test_torchs_views_and_dtypes_move_as_they_are(there):
    there(
        "whole = torch.randn(6, 10, 4)\n"
        "kinds = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.bool, torch.cfloat\n"
        "theirs = {str(kind): whole.to(kind).permute(2, 0, 1)[1:, ::2] for kind in kinds}\n"
        "ours = {name: torch.zeros(3, 10, 3).to(one.dtype).mT for name, one in theirs.items()}\n"
        "class Exported:\n"
        "    def __init__(self, tensor): self.__dlpack__ = tensor.__dlpack__\n"
        "exported = agent.tensors({name: Exported(one) for name, one in theirs.items()})\n"
        "agent.pull(agent.tensors(ours), agent.attach(exported.share())).wait()"
    )
    assert there("all(ours[name].tolist() == one.tolist() for name, one in theirs.items())")
    assert there("error(agent.tensors, {'w': torch.empty(2, device='meta')})") == (
        'InvalidError: tensor "w": it is on meta'
    )


def run_with_torch(interpreter, *arguments):
    python, packages = interpreter("sys.executable, packages")
    environment = {**os.environ, "PYTHONPATH": packages}
    return subprocess.check_output([python, *arguments], env=environment, text=True, timeout=300)


def test_dtensors_bring_their_own_placements(interpreter, tmp_path):
    output = run_with_torch(interpreter, Path(__file__).with_name("dtensors.py"), tmp_path)
    assert output.count('38 tensor "sum": its placement P(sum) does not hold its values') == 4


def test_the_example_keeps_two_workers_in_step_with_a_trainer(interpreter):
    output = run_with_torch(interpreter, Path(__file__).parents[2] / "examples/follow_training.py")
    assert output.count("logits are equal") == 2 * 5
    received = [float(line.split("%")[0].split()[-1]) for line in output.splitlines()]
    assert max(received[2:]) < 25 < min(received[:2])


def test_the_example_sends_a_llama_from_fsdp2_to_tensor_parallel_workers(interpreter):
    output = run_with_torch(interpreter, Path(__file__).parents[2] / "examples/reshard_llama.py")
    assert output.count("logits are equal") == 2
