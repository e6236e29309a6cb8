"""Readers of published tensors serve each other, and join, stall and die at any time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from star import Star

import towline

SIZE = 32 << 20


@pytest.fixture
def star():
    with Star() as hosts:
        yield hosts


def start(star, *megabits, size=SIZE):
    """A trainer that has published, and its readers."""
    trainer, *readers = map(star.host, megabits)
    trainer(f"from weights import *; model = Trainer({size}); model.publish()")
    for reader in readers:
        reader(
            f"from weights import *; model = Reader({size}, blob)",
            blob=trainer("model.tensors.share()"),
        )
    return trainer, readers


def join(readers):
    """One after another, so that the order of the chain is known."""
    for reader in readers:
        reader("model.start(); model.reach(0.01)")


def finish(trainer, readers):
    """Gives the bytes that the trainer has sent to each."""
    for reader in readers:
        reader("model.finish()")
        assert reader("model.digest()") == trainer("model.digest()")
    return [reader("model.pull.explain()[0].moved_bytes") for reader in readers]


def test_the_owner_sends_one_copy_while_readers_die_and_freeze(star):
    trainer, readers = start(star, *[400] * 6)
    join(readers)
    readers[3]("model.reach(0.2)")
    readers[3].freeze()
    readers[1].kill()
    assert sum(finish(trainer, readers[::2])) < 1.2 * SIZE
    readers[3].thaw()
    finish(trainer, readers[3:4])
    del readers[1]

    trainer("model.train(); model.publish()")
    for reader in readers:
        reader("model.start()")
    assert sum(finish(trainer, readers)) < 0.035 * SIZE
    assert trainer("model.tensors.wait_readers(4, 30)") == 4


def test_the_first_reader_may_die_too(star):
    trainer, readers = start(star, *[400] * 4)
    join(readers)
    readers[0].kill()
    assert sum(finish(trainer, readers[1:])) < 1.2 * SIZE


def test_a_slow_reader_does_not_hold_up_those_behind_it(star):
    trainer, (slow, *others) = start(star, 1000, 20, 1000, 1000)
    join([slow, *others])
    assert sum(finish(trainer, others)) < 1.2 * SIZE
    assert not slow("model.pull.done()")
    slow("model.pull.cancel()")


def test_a_pull_outlasts_an_owner_that_changes_everything_all_the_time(star):
    trainer, (reader,) = start(star, 200, 200, size=16 << 20)
    trainer("import threading; threading.Thread(target=model.churn, daemon=True).start()")
    reader("model.start(); model.finish()")
    assert reader("model.pull.version > 1 and (model.values == model.pull.version).all()")

    # A reader that freezes while the owner waits for it loses its seat.
    reader("model.start(); model.reach(0.6)")
    reader.freeze()
    trainer("model.outgrow(model.version + 1)")
    reader.thaw()
    reader("model.finish()")
    assert reader("(model.values == model.pull.version).all()")
    trainer.kill()


class Crowd:
    """An owner and its readers, in this process."""

    def __init__(self):
        self.values = np.arange(1 << 20, dtype=np.uint32).reshape(2, -1)
        self.agents = [towline.Agent("owner", routes="tcp")]
        self.tensors = self.describe(self.values)
        self.tensors.publish()

    def describe(self, values):
        return self.agents[-1].tensors({"a": values[0], "b": values[1]})

    def read(self, name="reader", **how):
        agent, copy = towline.Agent(name, routes="tcp"), np.zeros_like(self.values)
        self.agents.append(agent)
        source = agent.attach(self.tensors.share())
        pull = agent.pull(self.describe(copy), source, deltas=True, **how).wait(30)
        assert np.array_equal(copy, self.values)
        return pull, copy


@pytest.fixture
def crowd():
    crowd = Crowd()
    yield crowd
    for agent in crowd.agents:
        agent.close()


def test_a_late_reader_is_served_by_one_that_has_finished_unless_that_has_changed_or_left(crowd):
    first, _ = crowd.read()
    second, copy = crowd.read()
    assert (first.explain()[0].moved_bytes > 4 << 20, second.explain()[0].moved_bytes) == (True, 0)
    copy[1, -1] += 1
    third, _ = crowd.read()
    assert third.explain()[0].moved_bytes == 0 and third.update().relayed_bytes > 5 << 20
    for agent in crowd.agents[1:]:
        agent.close()
    assert crowd.read()[0].update().relayed_bytes == 0


def test_readers_that_pull_one_version_again_and_again_never_wait_for_each_other(crowd):
    """Each joins anew behind its own juniors. A circle of them would take seconds to break."""
    pulls = [crowd.read()[0] for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        for done in [
            pool.submit(lambda p=p: [p.post().wait(30) for _ in range(150)]) for p in pulls
        ]:
            done.result(60)


def test_a_reader_that_reserves_a_version_holds_up_no_other(star):
    """One thread publishes two sets, and waits in the first for a slow reader of that alone."""
    trainer, (slow,) = start(star, 1000, 20, size=16 << 20)
    trainer("second = model.describe(); second.publish()")
    slow("model.start()")
    trainer("model.churn_until_reserved(second)")
    with pytest.raises(AssertionError, match=r"TimeoutError.*has reserved the last version"):
        trainer("model.tensors.publish(timeout=0.1)")
    trainer("import threading; threading.Thread(target=model.publish, daemon=True).start()")
    fast = star.host(1000)
    blobs = trainer("model.tensors.share(), second.share()")
    fast("from weights import *; model = Reader(16 << 20, blobs[0])", blobs=blobs)
    fast(
        "model.source = [model.source, model.agent.attach(blobs[1])]; model.start(); model.finish()"
    )
    assert not slow("model.pull.done()")
    assert fast("(model.values == model.pull.version).all()")
    slow("model.pull.cancel()")
    trainer.kill()


def test_a_reader_can_keep_to_itself(crowd):
    kept = crowd.read(relay=False), crowd.read()
    assert [pull.update().relayed_bytes for pull, _ in (*kept, crowd.read(relay=False))] == [0] * 3


def test_relays_leave_the_peers_of_the_application_alone(crowd):
    """One relay has the name of the owner, and another is loaded and forgotten as a peer."""
    kept = [crowd.read("owner")]
    kept.append(crowd.read("friend"))
    pull, _ = crowd.read("last")
    friend, last = crowd.agents[2:]
    assert not last.knows("friend")
    for _ in range(2):
        last.load(friend.metadata())
        crowd.values[:, ::99] += 1
        crowd.tensors.publish()
        for one in kept[0][0], kept[1][0], pull:
            last.notify("friend", "hello")
            one.post().wait(30)
            assert friend.receive(10) == ("last", b"hello")
        assert pull.update().relayed_bytes and pull.update().patched_bytes == 4 << 20
        last.forget("friend")
