"""Named tensors, on NumPy: errors, ties, failures, order and lifetimes."""

import array
import asyncio
import gc
import logging
import os
import subprocess
import sys
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from other_process import Other
from prometheus import eventually

import towline
from towline import Pages, Shard

MATRIX = np.arange(48, dtype=np.float32).reshape(6, 8)
OWNER = """
import numpy as np, towline
agent = towline.Agent(name)
values = towline.zeros((8, 1024, 1024), np.uint32)
values.ravel()[:] = np.arange(8 << 20)
blob = agent.tensors({f"layers.{i}.w": values[i] for i in indices}).share(writable=True)
"""
VALUES = np.arange(8 << 20, dtype=np.uint32).reshape(8, 1024, 1024)


@pytest.fixture
def owner():
    with towline.Agent("owner") as agent:
        yield agent


@pytest.fixture
def agent():
    with towline.Agent("reader") as agent:
        yield agent


def offered(agent, owner, tensors, shards=None, **how):
    return agent.attach(owner.tensors(tensors, shards).share(**how))


def remote(agent, other, name, indices=range(8)):
    other(OWNER, name=name, indices=indices)
    return agent.attach(other("blob"))


def layers(agent, axes=(0, 1, 2)):
    landing = np.zeros_like(VALUES).transpose(axes)
    return landing, agent.tensors({f"layers.{i}.w": layer for i, layer in enumerate(landing)})


@pytest.mark.parametrize(
    ("theirs", "shard", "error", "words"),
    [
        ({"other": MATRIX}, None, towline.NotFoundError, "is unknown to the peers"),
        ({"w": MATRIX[:4]}, Shard((6, 8), (0, 0)), towline.InvalidError, r"gap.*\[4:6, 0:8\]"),
        ({"w": MATRIX[:, 1:]}, Shard((6, 8), (0, 1)), towline.InvalidError, r"gap.*\[0:6, 0:1\]"),
        ({"w": MATRIX.T}, None, towline.InvalidError, r'\(6, 8\) here, and \(8, 6\) at "owner"'),
        ({"w": MATRIX.ravel()}, None, towline.InvalidError, r"\(6, 8\) here, and \(48\)"),
        ({"w": MATRIX.view(np.int32)}, None, towline.InvalidError, "float32 here, and int32 at"),
        ({"w": MATRIX.astype(">f4")}, None, towline.InvalidError, "float32 here, and >f4 at"),
        ({"w": MATRIX.astype(np.float16)}, None, towline.InvalidError, "ask for a cast"),
    ],
)
def test_what_does_not_match_is_named_before_any_byte_moves(
    agent, owner, theirs, shard, error, words
):
    source = offered(
        agent, owner, {"first": MATRIX, **theirs}, shard and {"w": shard}, writable=True
    )
    landing = np.zeros((2, 6, 8), np.float32)
    ours = agent.tensors({"first": landing[0], "w": landing[1]})
    for move in agent.pull, agent.push:
        with pytest.raises(error, match=f'tensor "w" .*{words}'):
            move(ours, source)
    assert not landing.any() and MATRIX[0, 1] == 1
    agent.pull(ours, source, names="first").wait()
    assert np.array_equal(landing[0], MATRIX) and not landing[1].any()


def test_bad_arguments_are_named(agent, owner):
    source = offered(agent, owner, {"w": MATRIX, "n": MATRIX.astype(np.int32)})
    ours = agent.tensors({"w": MATRIX * 0, "n": MATRIX * 0})
    for how, words in [
        ({"names": ["w", "nothing"]}, 'no tensor or layer "nothing"'),
        ({"cast": True}, '"n" .*only float32, bfloat16 and float16'),
        ({"names": "w", "pages": Pages(2, [0])}, '"w" has no dimension 2'),
        ({"names": "w", "pages": Pages(-3, [0])}, '"w" has no dimension -3'),
        ({"names": "w", "pages": Pages(0, [6], [0])}, '6 pages at "reader", and so no page 6'),
        ({"names": "w", "pages": Pages(1, [0], [8])}, '8 pages at "owner", and so no page 8'),
        ({"names": "w", "pages": Pages(0, [0], [-1])}, "no page"),
        ({"names": "w", "pages": Pages(0, [1, 2, 1], [0, 1, 2])}, "page 1 would be written twice"),
        ({"names": "w", "pages": Pages(0, [1, 2], [0])}, "2 of our pages cannot pair with 1"),
        ({"names": "w", "priority": "high"}, "'high' is none of"),
    ]:
        with pytest.raises(towline.Error, match=words):
            agent.pull(ours, source, **how)
    for tensors, shards, words in [
        ({"w": MATRIX}, {"x": Shard((6, 8), (0, 0))}, 'shard for "x", but no such tensor'),
        ({"w": MATRIX}, {"w": Shard((6,), (0,))}, r'"w": its shape \(6, 8\) does not suit'),
        ({"w": MATRIX}, {"w": Shard((6, 8), (0, -1))}, '"w": its shape'),
        ({"w": MATRIX}, {"w": Shard((6, 8), (1, 0))}, '"w" has 6 indices from 1 on in dimension 0'),
        ({"w": None}, None, '"w": a NoneType has neither'),
        ({"w": np.array([None])}, None, '"w": the buffer holds references'),
        ({3: MATRIX}, None, '"3": its name is not a str'),
        ({"": MATRIX}, None, "number 0 has no name"),
    ]:
        with pytest.raises(towline.InvalidError, match=words):
            agent.tensors(tensors, shards)
    with pytest.raises(TypeError, match="attach"):
        agent.pull(ours, [ours])
    with pytest.raises(towline.InvalidError, match="another agent"):
        owner.pull(ours, source)


def test_what_cannot_be_written_is_refused(agent, owner):
    source = offered(agent, owner, {"w": MATRIX.copy()})
    with pytest.raises(towline.DeniedError, match=r'"w" .* not shared to be written'):
        agent.push(agent.tensors({"w": MATRIX}), source)
    frozen = np.frombuffer(bytes(MATRIX.nbytes), np.float32).reshape(6, 8)
    with pytest.raises(towline.DeniedError, match='"w" is read-only at "reader"'):
        agent.pull(agent.tensors({"w": frozen}), source)
    repeated = np.lib.stride_tricks.as_strided(np.zeros(8, np.float32), (6, 8), (0, 4))
    with pytest.raises(towline.InvalidError, match=r'"w" .* elements overlap'):
        agent.pull(agent.tensors({"w": repeated}), source)


@pytest.mark.parametrize("cast", [False, True])
def test_a_source_may_repeat_or_interleave_its_elements(agent, owner, cast):
    line = np.arange(700, dtype=np.float32)
    theirs = {
        "rows": np.broadcast_to(line, (300, 700)),
        "columns": np.broadcast_to(line[:, None], (700, 300)),
        "windows": np.lib.stride_tricks.sliding_window_view(line, 200)[::3],
        "diagonal": MATRIX.diagonal(),
    }
    ours = {name: np.zeros(one.shape, "f2" if cast else "f4") for name, one in theirs.items()}
    agent.pull(agent.tensors(ours), offered(agent, owner, theirs), cast=cast).wait()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


def test_each_protocol_names_a_dtype_alike(agent, owner):
    for code in "bBhHiIlLqQfd":
        values = array.array(code, range(12))
        forms = [values, memoryview(values)[::-1], OnlyDLPack(np.array(values)[::-1])]
        for form, expected in zip(forms, [values, values[::-1], values[::-1]], strict=True):
            landing = np.zeros(12, code)
            agent.pull(agent.tensors({"w": landing}), offered(agent, owner, {"w": form})).wait()
            assert landing.tolist() == expected.tolist()
    for dtype in bool, np.float16, np.complex64:
        forms = memoryview(np.ones(2, dtype)), OnlyDLPack(np.ones(2, dtype))
        assert {agent.tensors({"w": form})["w"].dtype for form in forms} == {str(np.dtype(dtype))}
    source = offered(agent, owner, {"w": MATRIX[2:]}, {"w": Shard.along((4, 8), 0, 1, 3)})
    assert (source.peer, dict(source)) == (
        "owner",
        {"w": ("float32", (4, 8), ((12, 8), (4, 0)), False)},
    )


def test_tied_tensors_move_once_and_need_only_one_name(agent, owner):
    for theirs in {"embed": MATRIX}, {"head": MATRIX}, {"embed": MATRIX, "head": MATRIX[:]}:
        landing = np.zeros_like(MATRIX)
        ours = agent.tensors({"embed": landing, "head": landing[:]})
        transfer = agent.pull(ours, offered(agent, owner, theirs))
        assert transfer.arrival("head").wait() and np.array_equal(landing, MATRIX)
        assert transfer.wait().progress() == (MATRIX.nbytes, MATRIX.nbytes, 2, 2, False)

    tied, untied = np.zeros_like(MATRIX), np.zeros((2, 6, 8), np.float32)
    targets = [
        offered(agent, owner, {"embed": tied, "head": tied}, writable=True),
        offered(agent, owner, {"embed": untied[0], "head": untied[1]}, writable=True),
    ]
    parts = agent.push(ours, targets).wait().explain()
    assert [part.moved_bytes for part in parts] == [MATRIX.nbytes, 2 * MATRIX.nbytes]
    assert all(np.array_equal(one, MATRIX) for one in (tied, *untied))

    with pytest.raises(towline.InvalidError, match='"embed" and "head" are tied at "reader"'):
        agent.pull(ours, targets[1])
    agent.pull(ours, targets[1], names="head").wait()
    with pytest.raises(towline.InvalidError, match='"embed" and "head" are tied at "owner"'):
        agent.push(agent.tensors({"embed": MATRIX, "head": MATRIX + 1}), targets[0])


@pytest.mark.parametrize("to", [ml_dtypes.bfloat16, np.float16])
def test_casts_round_as_numpy_does_at_every_boundary(agent, owner, to):
    """Each value of the narrow type, and what lies at and beside the middle between two."""
    every = np.arange(1 << 16, dtype=np.uint16).view(to)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float64)
        middles = ((exact + np.roll(exact, 1)) / 2).astype(np.float32).view(np.uint32)
        beyond = np.array([65519.99, 65520, 3.4e38, 1e-45], np.float32).view(np.uint32)
        bits = [exact.astype(np.float32).view(np.uint32), middles, middles + 1, middles - 1, beyond]
        theirs = {"down": np.concatenate(bits).view(np.float32), "up": every}
        expected = {"down": theirs["down"].astype(to), "up": every.astype(np.float32)}
        ours = {name: np.zeros_like(one) for name, one in expected.items()}
        agent.pull(agent.tensors(ours), offered(agent, owner, theirs), cast=True).wait()
        for name, found in ours.items():
            numbers = ~np.isnan(expected[name])
            assert found[numbers].tobytes() == expected[name][numbers].tobytes()
            assert np.isnan(found[~numbers]).all()


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_blob_and_a_plan_do_not_grow_with_the_rows(agent, owner):
    """Nothing touches these pages, so they take no memory."""
    sizes = set()
    for rows in 4, 4 << 20:
        whole = np.zeros((rows, 256), np.uint8)
        blob = owner.tensors({"w": whole[:, :192]}).share()
        ours = agent.tensors(
            {"w": np.zeros((rows, 64), np.uint8)}, {"w": Shard((rows, 192), (0, 64))}
        )
        before = resident()
        plan = agent.pull(ours, agent.attach(blob), post=False)
        assert resident() - before < 1 << 20 and plan.progress().bytes == rows * 64
        sizes.add(len(blob))
    assert len(sizes) == 1


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["plain", "transposed"])
def test_a_dead_owner_fails_the_pull_unless_a_replica_has_the_bytes(route, axes, caplog):
    with Other() as first, Other() as second, Other() as third, towline.Agent("reader") as agent:
        sources = [
            remote(agent, first, "a"),
            remote(agent, second, "b", range(5)),
            remote(agent, third, "c", range(5, 8)),
        ]
        landing, ours = layers(agent, axes)
        transfer = agent.pull(ours, sources).wait()
        assert all(part.moved_bytes for part in transfer.explain())

        landing[...] = 0
        first.freeze()
        if route in ("map", "cma"):  # those need nothing of a frozen owner
            first.kill()
        transfer.post("done")
        first.kill()
        assert np.array_equal(transfer.wait() and landing, VALUES)
        assert [part.lost for part in transfer.explain()] == [True, False, False]
        assert second("agent.receive(30)") == third("agent.receive(30)") == ("reader", b"done")
        eventually(lambda: "turns to replicas" in caplog.text)
        assert [part.bytes >> 22 for part in transfer.post().wait().explain()] == [0, 5, 3]

        landing[...] = 0
        third.kill()
        with pytest.raises(towline.PeerLostError, match=r'tensor "layers\.[567]\.w"'):
            transfer.post().wait()
        assert transfer.arrival("layers.4").done() and np.array_equal(landing[:5], VALUES[:5])
        with pytest.raises(towline.PeerLostError):
            transfer.arrival("layers.7").done()


def test_later_posts_do_not_wait_for_a_replica_that_has_fallen_silent(other):
    with Other() as replica, towline.Agent("reader", routes="tcp", timeout_ms=1000) as agent:
        sources = [remote(agent, other, "a"), remote(agent, replica, "b")]
        transfer = agent.pull(layers(agent)[1], sources, notify="done", post=False)
        other.freeze()
        assert [part.lost for part in transfer.post().wait().explain()] == [True, False]
        assert [part.lost for part in transfer.post("done").wait().explain()] == [False, False]


def test_a_dead_target_fails_a_push_and_a_silent_owner_a_pull(other):
    with towline.Agent("reader", routes="tcp", timeout_ms=300) as agent:
        target = remote(agent, other, "a")
        _, ours = layers(agent)
        other.freeze()
        with pytest.raises(towline.StalledError, match=r'tensor "layers\..*"a"'):
            agent.pull(ours, target).wait()
        other.kill()
        with pytest.raises(towline.PeerLostError, match=r'tensor "layers\.'):
            agent.push(ours, [target, target]).wait()


def test_layers_arrive_while_another_owner_stands_still(other):
    with Other() as slow, towline.Agent("reader", routes="ring") as agent:
        sources = remote(agent, other, "a", range(4)), remote(agent, slow, "b", range(4, 8))
        landing, ours = layers(agent)
        slow.freeze()
        transfer = agent.pull(ours, sources)

        async def first_four():
            for index in range(4):
                await transfer.arrival(f"layers.{index}")
                assert np.array_equal(landing[index], VALUES[index])

        asyncio.run(first_four())
        late = transfer.arrival("layers.7.w")
        assert not late.done() and not transfer.arrival("layers").done() and not transfer.done()
        assert transfer.progress() == (32 << 20, 16 << 20, 8, 4, True)
        early = transfer.arrival("layers.0")
        assert towline.wait_any([late, transfer, early]) is early
        with pytest.raises(TimeoutError):
            late.wait(0.02)
        with pytest.raises(towline.ActiveError):
            transfer.post()
        transfer.cancel()
        slow.thaw()
        with pytest.raises(towline.CancelledError):
            late.wait()
        assert early.done() and agent.is_alive("b") and not landing[4:].any()

        async def whole():
            return await transfer.post()

        assert asyncio.run(whole()) is transfer and np.array_equal(landing, VALUES)


def test_an_urgent_transfer_passes_those_that_were_posted_before(other):
    with towline.Agent("reader", routes="ring") as agent:
        source = remote(agent, other, "a")
        (_, first), (_, second) = layers(agent), layers(agent)
        agent.pull(first, source, names="layers.0").wait()
        other.freeze()
        for _ in range(20):
            agent.pull(first, source, notify="normal")
        urgent = agent.pull(second, source, names="layers.7", notify="urgent", priority="urgent")
        other.thaw()
        towline.wait_all([urgent])
        assert b"urgent" in other("[agent.receive(30).data for _ in range(21)]")[:10]


def test_a_closed_share_fails_even_if_its_memory_is_shared_again(route, agent, owner):
    values = towline.zeros((6, 8), np.float32)
    values[...] = MATRIX
    landing, old = np.zeros_like(MATRIX), owner.tensors({"w": values})
    ours = agent.tensors({"w": landing})
    stale = agent.pull(ours, agent.attach(old.share())).wait()
    owner.register(values)
    agent.load(owner.metadata())
    fresh = offered(agent, owner, {"w": values})
    old.close()
    with pytest.raises(towline.NotRegisteredError, match='tensor "w"'):
        stale.post().wait()
    with pytest.raises(towline.ClosedError):
        old.share()
    agent.pull(ours, fresh).wait()


def test_memory_is_kept_while_it_is_shared_or_in_use_and_no_longer(agent, owner):
    def tracked():
        values = MATRIX.copy()
        return {"w": values}, weakref.ref(values)

    theirs, shared = tracked()
    source = offered(agent, owner, theirs)
    ours, private = tracked()
    transfer = agent.pull(agent.tensors(ours), source)
    del theirs, ours
    gc.collect()
    assert transfer.wait() and shared() is not None and private() is not None
    del transfer
    assert private() is None
    owner.close()
    assert shared() is None


@pytest.mark.parametrize("ending", ["agent.close()", "del agent", "pass"])
def test_a_dropped_transfer_finishes_before_its_agent_or_process_goes(owner, ending):
    landing = np.zeros((2048, 2048), np.float16)
    program = (
        "import sys, numpy as np, towline; agent = towline.Agent('pusher')\n"
        "ours = agent.tensors({'w': np.full((2048, 2048), 3, np.float32)})\n"
        "agent.push(ours, agent.attach(sys.stdin.buffer.read()), cast=True, notify='done')\n"
        f"del ours; {ending}"
    )
    blob = owner.tensors({"w": landing}).share(writable=True)
    subprocess.run([sys.executable, "-c", program], input=blob, check=True)
    assert owner.receive(0).data == b"done" and (landing == 3).all()


def test_the_failure_of_a_dropped_transfer_is_logged(other, caplog):
    with caplog.at_level(logging.WARNING), towline.Agent("reader", routes="tcp") as agent:
        source = remote(agent, other, "a")
        other.freeze()
        agent.pull(layers(agent)[1], source)
        other.kill()
    eventually(lambda: 'nobody waited for has failed: tensor "layers.' in caplog.text)


def test_the_child_of_a_fork_is_refused_and_exits(other):
    other(OWNER + "ours = agent.tensors({'layers.0.w': values[1]})", name="a", indices=[0])
    other("import os, sys; transfer = agent.pull(ours, agent.attach(blob)).wait()")
    other(
        "if not (child := os.fork()):\n"
        "    refused = 0\n"
        "    for call in transfer.post, transfer.wait, transfer.cancel, ours.share:\n"
        "        try: call()\n"
        "        except towline.ClosedError: refused += 1\n"
        "    del transfer, call; ours.close(); agent.close(); os._exit(refused)"
    )
    assert other("os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])") == 4
    assert other("transfer.post().wait().done()")


def test_a_damaged_blob_is_refused(agent, owner):
    blob = owner.tensors({"w": MATRIX}).share()
    for at in range(8, len(blob), 7):
        for damaged in blob[:at], blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]:
            with pytest.raises(towline.BadDataError):
                agent.attach(damaged)


def test_the_example_hands_over_a_kv_cache():
    example = Path(__file__).parents[2] / "examples/reshard_kv.py"
    lines = subprocess.check_output([sys.executable, example], text=True).splitlines()
    assert sorted(lines) == [
        "TP 1 to 2: decode rank 0 has its 655360 bytes.",
        "TP 1 to 2: decode rank 1 has its 655360 bytes.",
        "TP 2 to 1: decode rank 0 has its 1310720 bytes.",
    ]
