"""Published tensors: versions, deltas and their memory. test_fan_out.py has many readers."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from other_process import Other
from star import Star

import towline
from towline import Shard

SHAPE = (2048, 2048)
BYTES = 2 * 2048 * 2048
OWNER = """
import numpy as np, towline
agent = towline.Agent(name)
values = np.full((2048, 2048), 7, np.uint16)
tensors = agent.tensors({"w": values})
tensors.publish()
"""


@pytest.fixture
def owner():
    with towline.Agent("owner", routes="tcp") as agent:
        yield agent


@pytest.fixture
def agent():
    with towline.Agent("reader", routes="tcp") as agent:
        yield agent


class Pair:
    """An owner's tensor, which is shared before it is published, and a reader's copy."""

    def __init__(self, agent, owner):
        self.agent, self.rng = agent, np.random.default_rng(1)
        self.values = self.rng.integers(1 << 16, size=SHAPE, dtype=np.uint16)
        self.copy = np.zeros_like(self.values)
        self.theirs, self.ours = owner.tensors({"w": self.values}), agent.tensors({"w": self.copy})
        self.source = agent.attach(self.theirs.share())

    def step(self, part=0.02):
        self.values[self.rng.random(SHAPE) < part] += 1
        return self.theirs.publish()

    def pull(self, deltas=True):
        transfer = self.agent.pull(self.ours, self.source, deltas=deltas).wait(30)
        assert np.array_equal(self.copy, self.values)
        return transfer.update()


@pytest.fixture
def pair(agent, owner):
    return Pair(agent, owner)


def test_a_plan_turns_from_the_live_values_to_versions(agent, pair):
    plan = agent.pull(pair.ours, pair.source).wait()
    assert plan.version is None and np.array_equal(pair.copy, pair.values)
    assert pair.step() == 1
    published = pair.values.copy()
    pair.values += 1
    assert plan.post(notify="done").wait().version == 1
    assert np.array_equal(pair.copy, published) and plan.arrival("w").done()
    assert plan.progress()[:2] == (BYTES, BYTES) and plan.explain()[0].route == "tcp"
    assert pair.theirs._agent.receive(10) == ("reader", b"done")

    async def awaited():
        return (await plan.post()).version

    assert pair.theirs.publish(40) == 40 and asyncio.run(awaited()) == 40
    with pytest.raises(
        towline.InvalidError, match="version 40 cannot be published after version 40"
    ):
        pair.theirs.publish(40)
    with pytest.raises(towline.InvalidError, match="from 1 on"):
        pair.theirs.publish(0)


@pytest.mark.parametrize("deltas", [True, None], ids=["batches", "plain"])
@pytest.mark.parametrize("stride", [1, 50], ids=["dense", "sparse"])
def test_a_pull_never_mixes_versions_of_owners_that_never_rest(deltas, stride):
    """Each owner marks its half with the version, and then scribbles on it."""
    agents = [towline.Agent(name, routes="ring") for name in ("a", "b", "reader")]
    halves, copy = np.zeros((2, 1024, 2048), np.uint32), np.zeros(SHAPE, np.uint32)
    sets = [
        agents[rank].tensors({"w": half}, {"w": Shard.along(half.shape, 0, rank, 2)})
        for rank, half in enumerate(halves)
    ]
    step, stop = threading.Barrier(2), threading.Event()

    def train(rank):
        for version in range(1, 1 << 30):
            halves[rank].ravel()[::stride] = version
            sets[rank].publish()
            halves[rank].ravel()[::stride] = 0
            try:
                step.wait()
            except threading.BrokenBarrierError:
                return stop.is_set()

    reader = agents[2]
    ours, sources = reader.tensors({"w": copy}), [reader.attach(one.share()) for one in sets]
    with ThreadPoolExecutor() as pool:
        trainers, version = [pool.submit(train, rank) for rank in range(2)], 0
        try:
            for _ in range(6):
                awaited = reader.wait_version(sources, version, 60)
                assert awaited > version
                version = reader.pull(ours, sources, deltas=deltas).wait(60).version
                expected = np.zeros_like(halves).reshape(2, -1)
                expected[:, ::stride] = version
                assert version >= awaited and np.array_equal(copy.ravel(), expected.ravel())
        finally:
            stop.set()
            step.abort()
        assert all(trainer.result() for trainer in trainers)
    for one in agents:
        one.close()


def test_a_pull_waits_for_an_owner_that_is_behind_and_then_names_it(owner):
    halves, copy = np.ones((2, 4, 4)), np.zeros((8, 4))
    with towline.Agent("late") as late, towline.Agent("reader", timeout_ms=1000) as agent:
        sets = [
            one.tensors({"w": halves[rank]}, {"w": Shard((8, 4), (4 * rank, 0))})
            for rank, one in enumerate((owner, late))
        ]
        ours, sources = agent.tensors({"w": copy}), [agent.attach(one.share()) for one in sets]
        sets[0].publish()
        pull = agent.pull(ours, sources)
        with pytest.raises(TimeoutError):
            agent.wait_version(sources, timeout=0.05)
        assert not pull.done() and pull.version is None
        sets[1].publish()
        assert pull.wait(10).version == agent.wait_version(sources) == 1 and copy.all()
        sets[0].publish()
        with pytest.raises(towline.StalledError, match='"late" has version 1, and the latest is 2'):
            pull.post().wait(10)
        for end in pull.cancel, ours.close:
            pull.post()
            end()
            with pytest.raises((towline.CancelledError, towline.ClosedError)):
                pull.done()
        assert sets[0].wait_readers(timeout=4) == 0


def test_waits_for_a_version_and_for_readers(agent, pair):
    with pytest.raises(towline.InvalidError, match="have not been published"):
        pair.theirs.wait_readers()
    with ThreadPoolExecutor() as pool:
        version = pool.submit(agent.wait_version, pair.source, timeout=30)
        pair.step()
        assert version.result() == 1 and pair.theirs.wait_readers() == 0
        with pytest.raises(TimeoutError, match="no version above 1 was published"):
            agent.wait_version(pair.source, 1, 0.05)
        with pytest.raises(TimeoutError, match="the readers did not finish"):
            pair.theirs.wait_readers(1, 0.05)
        readers = pool.submit(pair.theirs.wait_readers, 1, 30)
        pair.pull()
        assert readers.result() == 1
        assert (pair.step(), pair.step(), agent.wait_version(pair.source, 1)) == (2, 3, 3)
        assert pair.theirs.wait_readers() == 0
        waits = (
            pool.submit(pair.theirs.wait_readers, 1),
            pool.submit(agent.wait_version, pair.source, 3),
        )
        pair.theirs.close()
        assert isinstance(waits[0].exception(30), towline.ClosedError)
        assert 'no version can come from "owner"' in str(waits[1].exception(30))
    with pytest.raises(towline.ClosedError):
        pair.theirs.publish()
    with pytest.raises(towline.NotRegisteredError):
        pair.pull()


def test_a_delta_takes_three_bytes_for_each_changed_element(pair):
    pair.step()
    assert pair.pull().patched_bytes == 0
    for steps in 1, 3, 0:
        for _ in range(steps):
            pair.step()
        changed = np.count_nonzero(pair.values != pair.copy)
        update = pair.pull()
        assert update.patched_bytes == BYTES
        assert 3 * changed <= update.received_bytes <= 3.02 * changed + 100


def test_a_reader_gets_only_the_changes_in_its_own_columns(agent, owner):
    rng = np.random.default_rng(2)
    values, copy = np.zeros(SHAPE, np.uint16), np.zeros((2048, 256), np.uint16)
    sets = [
        owner.tensors({"w": rows}, {"w": Shard.along(rows.shape, 0, rank, 4)})
        for rank, rows in enumerate(np.split(values, 4))
    ]
    ours = agent.tensors({"w": copy}, {"w": Shard.along(copy.shape, 1, 3, 8)})
    plan = agent.pull(ours, [agent.attach(one.share()) for one in sets], deltas=True, post=False)
    for _ in range(2):
        values[rng.random(SHAPE) < 0.02] += 1
        changed = np.count_nonzero(values[:, 768:1024] != copy)
        for one in sets:
            one.publish()
        assert np.array_equal(plan.post().wait() and copy, values[:, 768:1024])
    assert 3 * changed <= plan.update().received_bytes <= 3.02 * changed + 100


def test_a_reader_that_is_too_far_behind_gets_a_whole_copy(pair):
    pair.step()
    pair.pull()
    for steps, patched in (8, BYTES), (9, 0):
        for _ in range(steps):
            pair.step(0.001)
        assert pair.pull().patched_bytes == patched


def test_a_reader_that_has_altered_one_bit_gets_that_batch_whole(pair):
    pair.step()
    pair.pull()
    for steps in 1, 0:
        for _ in range(steps):
            pair.step(0)
        pair.copy[1000, 5] ^= 1
        assert pair.pull().patched_bytes == BYTES - (1 << 20)


def test_a_reader_whose_pull_has_failed_midway_gets_a_whole_copy():
    with Star() as star:
        trainer, reader = star.host(200), star.host(200)
        trainer("from weights import *; model = Trainer(16 << 20); model.publish()")
        blob = trainer("model.tensors.share()")
        reader("from weights import *; model = Reader(16 << 20, blob)", blob=blob)
        reader("model.start(); model.finish()")
        trainer("model.values[:12] += 1; model.publish()")
        reader("model.start(); model.reach(0.1); model.pull.cancel()")
        assert reader("model.pull.version") is None
        reader("model.start(); model.finish()")
        assert reader("model.pull.version, model.pull.update().patched_bytes") == (2, 0)
        assert reader("model.digest()") == trainer("model.digest()")


def test_a_restarted_owner_with_the_same_numbers_is_not_mistaken(agent, owner, pair):
    pair.step()
    pair.pull()
    pair.values += 3
    pair.theirs = owner.tensors({"w": pair.values})
    pair.source = agent.attach(pair.theirs.share())
    assert (pair.step(), pair.step(), pair.pull().patched_bytes) == (1, 2, 0)


def test_everything_is_sent_where_that_is_faster(pair):
    pair.step()
    pair.pull()
    pair.step(0.2)
    assert pair.pull().received_bytes < 0.31 * BYTES
    pair.step(0.4)
    assert BYTES < pair.pull().received_bytes < BYTES + 100
    pair.step()
    assert pair.pull(deltas=False).patched_bytes == 0
    with towline.Agent("a") as owner, towline.Agent("b") as agent:
        on_one_host = Pair(agent, owner)
        for _ in range(2):
            on_one_host.step()
            assert on_one_host.pull(deltas=None) == (BYTES, 0, 0)


def test_deltas_are_taken_after_the_cast_to_the_published_dtype(agent, owner):
    rng = np.random.default_rng(3)
    theirs = {"w": rng.normal(size=SHAPE).astype("f4"), "f": np.ones(9, "f4"), "i": np.arange(5)}
    ours = {name: np.zeros_like(one) for name, one in theirs.items()}
    ours["w"] = ours["w"].astype(ml_dtypes.bfloat16)
    tensors = owner.tensors(theirs)
    source = agent.attach(tensors.share())
    plan = agent.pull(agent.tensors(ours), source, cast=True, deltas=True, post=False)
    for _ in range(2):
        theirs["w"] *= np.float32(1.0001)
        tensors.publish(dtype=ml_dtypes.bfloat16)
        plan.post().wait()
        assert all(
            np.array_equal(one, theirs[name].astype(one.dtype)) for name, one in ours.items()
        )
    assert plan.update().received_bytes < 0.05 * BYTES
    for dtype, words in (
        (None, '"w" has been published as bfloat16, and so cannot be as float32'),
        ({"x": "float16"}, 'a dtype for "x", but no such tensor'),
    ):
        with pytest.raises(towline.InvalidError, match=words):
            tensors.publish(dtype=dtype)
    with pytest.raises(
        towline.InvalidError, match='"i" is int64, and cannot be published as float16'
    ):
        owner.tensors(theirs).publish(dtype={"i": np.float16})


@pytest.mark.parametrize("deltas", [True, None], ids=["batches", "plain"])
def test_replicas_stand_in_for_a_dead_owner_until_none_is_left(deltas):
    copy = np.zeros(SHAPE, np.uint16)
    with Other() as one, Other() as two, towline.Agent("reader") as agent:
        one(OWNER, name="one")
        two(OWNER, name="two")
        sources = [agent.attach(other("tensors.share()")) for other in (one, two)]
        plan = agent.pull(agent.tensors({"w": copy}), sources, deltas=deltas).wait()
        assert all(part.moved_bytes for part in plan.explain())
        one.kill()
        two("values[0] = 8; tensors.publish()")
        assert plan.post().wait(30).version == 2 and np.array_equal(copy, two("values"))
        assert [part.lost for part in plan.explain()] == [True, False]
        two.kill()
        with pytest.raises(towline.PeerLostError):
            plan.post().wait(30)
        with pytest.raises(towline.PeerLostError, match="no version can come"):
            agent.wait_version(sources, 2, 30)


def test_the_owner_keeps_one_copy_and_the_reader_a_bounded_buffer(other):
    resident = "int(open('/proc/self/statm').read().split()[1]) * 4096"
    size = 128 << 20
    with Other() as reader:
        other(f"from weights import *; model = Trainer({size}); flat = model.values.ravel()")
        blob = other("model.tensors.share()")
        reader(f"from weights import *; model = Reader({size}, blob)", blob=blob)
        before = other(resident), reader(resident)
        for step in range(10):
            other(f"flat[{step}::50] += 1; model.publish()")
            reader("model.start(deltas=True); model.finish()")
        assert other("model.digest()") == reader("model.digest()")
        assert other(resident) - before[0] < size * (1 + 1 / 16) + (12 << 20)
        assert reader(resident) - before[1] < 32 << 20
        other("model.tensors.close()")
        assert other(resident) - before[0] < 20 << 20


def test_the_child_of_a_fork_cannot_touch_the_version(pair):
    pair.step()
    if not (child := os.fork()):
        try:
            pair.values += 1
            pair.theirs.publish()
        except towline.ClosedError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    pair.pull()


def test_a_publish_waits_for_a_streams_work(build, monkeypatch):
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda13/libcuda.so.1"))
    with Other() as other, towline.Agent("reader") as agent:
        other(
            "from tensor_cases import *; gpu, stream = Gpu(np.zeros(64, np.uint8)), c_void_p()\n"
            "agent = towline.Agent('owner')\n"
            "tensors = agent.tensors({'w': gpu.tensor(lambda w: w)})\n"
            "gpu.call('cuStreamCreate', byref(stream), 1)\n"
            "os.environ['CUDA_DOUBLE_DELAY_US'] = '100000'\n"
            "gpu.call('cuMemsetD8Async', gpu.at, 5, c_uint64(64), stream)\n"
            "os.environ['CUDA_DOUBLE_DELAY_US'] = '0'\n"
            "tensors.publish(after=stream.value)"
        )
        copy = np.zeros(64, np.uint8)
        agent.pull(agent.tensors({"w": copy}), agent.attach(other("tensors.share()"))).wait(30)
        assert (copy == 5).all()
