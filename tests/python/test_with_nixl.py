"""A Towline agent and an agent of NVIDIA's wheel in one fleet. Both run the same code."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import etcd_server
import pytest
from other_process import Other

SIDE = """
import ctypes, random, time, zlib
import nixl

def start(name, port=None, **parameters):
    global agent
    config = nixl.nixl_agent_config(True, port is not None, port or 0, backends=[])
    agent = nixl.nixl_agent(name, config)
    agent.create_backend("UCX", parameters)

buffers = {}

def region(size, seed):
    buffer = ctypes.create_string_buffer(random.Random(seed).randbytes(size), size)
    address = ctypes.addressof(buffer)
    buffers[address] = buffer, agent.register_memory([(address, size, 0, "")], "DRAM")
    return address

def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)

def descs(blocks):
    return agent.get_xfer_descs([(address, size, 0) for address, size in blocks], "DRAM")

def move(op, local, peer, remote, note=b""):
    handle = agent.initialize_xfer(op, descs(local), descs(remote), peer, note)
    agent.transfer(handle)
    until(lambda: agent.check_xfer_state(handle) == "DONE")
    handle.release()

def notes(sender, count):
    until(lambda: len(agent.update_notifs().get(sender, [])) >= count)
    return agent.notifs.pop(sender)

def knows(peer, blocks):
    return agent.check_remote_metadata(peer, descs(blocks))

def sums(blocks):
    return [zlib.crc32(ctypes.string_at(address, size)) for address, size in blocks]

def error_of(call):
    try:
        call()
    except Exception as error:
        return repr(error)
"""
NETWORK = """
PATH=$PATH:/usr/sbin
ip link add near type veth peer name far
ip address add 10.203.0.1/24 dev near
for device in lo near far; do ip link set $device up; done
mount -t sysfs sysfs /sys
exec "$@"
"""
SIZE = 4 << 20


def beside(other):
    """The prefix of a command that is to run in the private network of `other`."""
    prefix = ["nsenter", f"--target={other.process.pid}", "--net", "--mount"]
    return prefix + ["--user", "--preserve-credentials"] * (os.getuid() != 0)


@contextmanager
def agents(nixl_python, isolated=False):
    """NIXL's listener binds every interface, so a test of it gets a network of its own."""
    rootless = os.getuid() != 0
    alone = ["unshare", "--net", "--mount", *["--user", "--map-root-user"] * rootless]
    alone += ["sh", "-ec", NETWORK, "sh"]
    with Other(prefix=alone if isolated else []) as ours:
        ours(SIDE)
        with Other(nixl_python, prefix=beside(ours) if isolated else []) as theirs:
            try:
                theirs(SIDE)
                yield ours, theirs
            finally:
                theirs.kill()  # it can crash while exiting


@pytest.fixture(autouse=True)
def _ucx(monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", "auto,ucx")


@pytest.fixture(params=["towline-first", "nixl-first"])
def order(request):
    return 1 if request.param == "towline-first" else -1


def start(a, b, **parameters):
    a("start('a', **parameters)", parameters=parameters)
    b("start('b', **parameters)", parameters=parameters)
    return a(f"region({SIZE}, 1)"), b(f"region({SIZE}, 2)")


def introduce(a, b, blob="agent.get_agent_metadata()"):
    return a("agent.add_remote_agent(blob)", blob=b(blob))


def check_move(a, b, op, local, remote):
    source, sink = [(a, local), (b, remote)][:: 1 if op == "WRITE" else -1]
    wanted = source[0]("sums(blocks)", blocks=source[1])
    assert sink[0]("sums(blocks)", blocks=sink[1]) != wanted
    a("move(op, local, 'b', remote, b'n\\0|')", op=op, local=local, remote=remote)
    assert b("notes('a', 1)") == [b"n\0|"]
    assert sink[0]("sums(blocks)", blocks=sink[1]) == wanted


@pytest.mark.parametrize("library", ["current", "system"])
def test_reads_writes_and_notifications(nixl_python, order, library, monkeypatch):
    if library == "system":
        monkeypatch.setenv("TOW_UCX_LIB", "libucp.so.0")
        monkeypatch.setenv("UCX_NET_DEVICES", "near")  # on lo, 1.13 does not reach the wheel's
        monkeypatch.setenv("TOW_BIND", "lo,near")
    with agents(nixl_python, isolated=library == "system") as sides:
        a, b = sides[::order]
        here, there = start(a, b)
        assert introduce(a, b) == b"b"
        for op, at in (("READ", 0), ("WRITE", SIZE // 2)):
            local = [(here + at + 1000 * i, 999) for i in range(700)]
            remote = [(there + at + 1000 * (699 - i), 999) for i in range(700)]
            big = at + 700_000
            check_move(
                a, b, op, [*local, (here + big, 1_300_000)], [*remote, (there + big, 1_300_000)]
            )
        sent = [b"%d" % i for i in range(500)] + [bytes(range(256)) * 1000]
        a("for note in sent: agent.send_notif('b', note)", sent=sent)
        assert b("notes('a', 501)") == sent


def test_backend_parameters_and_both_ways_at_once(nixl_python):
    with agents(nixl_python) as (a, b):
        here, there = start(
            a, b, ucx_error_handling_mode="none", num_workers="2", engine_config="TLS=posix"
        )
        introduce(a, b)
        introduce(b, a)
        check_move(a, b, "WRITE", [(here, 100_000)], [(there, 100_000)])
        b("move('READ', [(there, 9)], 'a', [(here + 200_000, 9)])", here=here, there=there)
        assert b(f"sums([({there}, 9)])") == a(f"sums([({here + 200_000}, 9)])")


def test_metadata_of_so_many_regions_that_ours_is_a_series(nixl_python, order):
    with agents(nixl_python) as sides:
        a, b = sides[::order]
        here, _ = start(a, b)
        remote = b("[(region(100, seed), 100) for seed in range(600)]")
        introduce(a, b)
        check_move(a, b, "READ", [(here + 100 * i, 100) for i in range(600)], remote)


def test_partial_metadata(nixl_python, order):
    with agents(nixl_python) as sides:
        a, b = sides[::order]
        here, first = start(a, b)
        second, unlisted = b("region(5000, 3)"), b("region(5000, 4)")
        partial = "agent.get_partial_agent_metadata(buffers[{}][1], {}, ['UCX'])"
        introduce(a, b, partial.format(first, True))
        assert not a(f"knows('b', [({second}, 5000)])")
        introduce(a, b, partial.format(second, False))
        assert not a(f"knows('b', [({unlisted}, 5000)])")
        check_move(a, b, "READ", [(here, 5000)], [(second, 5000)])
        check_move(a, b, "WRITE", [(here, 5000)], [(first, 5000)])


def test_a_nixl_peer_is_reloaded_invalidated_lost_and_replaced(nixl_python):
    with agents(nixl_python) as (a, b):
        here, there = start(a, b)
        introduce(a, b)
        a(f"old = agent.initialize_xfer('READ', descs([({here}, 8)]), descs([({there}, 8)]), 'b')")
        introduce(a, b)
        a("agent.transfer(old), until(lambda: agent.check_xfer_state(old) == 'DONE')")
        a("agent.remove_remote_agent('b')")
        blob = b(f"agent.get_partial_agent_metadata(buffers[{there}][1], False, ['UCX'])")
        assert "how to reach" in a("error_of(lambda: agent.add_remote_agent(blob))", blob=blob)
        introduce(a, b)
        check_move(a, b, "READ", [(here, 100)], [(there, 100)])
        b.kill()
        lost = a(f"error_of(lambda: move('READ', [({here}, 8)], 'b', [({there}, 8)]))")
        assert "REMOTE_DISCONNECT" in lost
        with agents(nixl_python) as (_, b):
            b("start('b')")
            there = b("region(100, 9)")
            introduce(a, b)
            check_move(a, b, "READ", [(here, 100)], [(there, 100)])


def test_without_ucx_the_error_says_how_to_turn_it_on(nixl_python, monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", "tcp")
    with agents(nixl_python) as (a, b):
        start(a, b)
        blob = b("agent.get_agent_metadata()")
        error = a("error_of(lambda: agent.add_remote_agent(blob))", blob=blob)
        assert "is a NIXL agent" in error and "TOW_ROUTES=auto,ucx" in error


def test_towline_shares_a_process_with_nixl_and_each_has_its_ucx(nixl_python):
    import towline

    with agents(nixl_python) as (_, both):
        both("start('b')")
        both("import sys; sys.path.append(path)", path=os.path.dirname(towline.__path__[0]))
        both("import towline; ours = towline.Agent('a')")
        assert both("len({l.split()[-1] for l in open('/proc/self/maps') if '/libucp' in l})") == 2
        both("ours.notify(ours.load(agent.get_agent_metadata()), b'x')")
        assert both("notes('a', 1)") == [b"x"]


def test_an_empty_row_of_nixls_is_read_with_the_others(nixl_python):
    with agents(nixl_python) as (a, b):
        ours, theirs = start(a, b)
        b("agent.register_memory([(0, 0, 0, '')], 'DRAM') and None")
        a("agent.add_remote_agent(blob)", blob=b("agent.get_agent_metadata()"))
        a(f"move('READ', [(0, 0), ({ours}, 99)], 'b', [(0, 0), ({theirs}, 99)])")
        assert a(f"sums([({ours}, 99)])") == b(f"sums([({theirs}, 99)])")
        a("move('READ', [(0, 0)], 'b', [(0, 0)], b'none')")
        assert b("notes('a', 1)") == [b"none"]


def start_native(ours, theirs, **parameters):
    """Our side is Towline's own API, with NIXL's agent 'b' loaded."""
    theirs("start('b', **parameters)", parameters=parameters)
    ours("import towline; agent = towline.Agent('a')")
    ours("agent.load(blob)", blob=theirs("agent.get_agent_metadata()"))


def test_a_ping_needs_an_answer_from_nixl_and_leaves_it_nothing(nixl_python):
    with agents(nixl_python) as (a, b):
        start_native(a, b)
        a("agent.ping('b', 30)")
        b("import os; count = lambda: len(os.listdir('/proc/self/fd')); before = count()")
        a("for _ in range(100): agent.ping('b', 30)")
        b("until(lambda: count() <= before)")
        b.freeze()
        assert "TimeoutError" in a("error_of(lambda: agent.ping('b', 0.3))")
        b.thaw()
        a("agent.ping('b', 30), agent.notify('b', b'only')")
        assert b("notes('a', 1)") == [b"only"]
        assert not b("agent.notifs")
        a("agent.watch('b'), [agent.connect('b') for _ in range(20)]")
        b.kill()
        assert "PeerLostError" in a("repr(agent.departure(30))")
        assert "PeerLostError" in a("error_of(lambda: agent.ping('b', 30))")


def test_a_frozen_nixl_agent_departs_at_the_deadline(nixl_python, monkeypatch):
    monkeypatch.setenv("TOW_TIMEOUT_MS", "500")
    with agents(nixl_python) as (a, b):
        start_native(a, b)
        a("until(lambda: agent.is_alive('b'))")
        b.freeze()
        a("agent.watch('b')")
        assert "StalledError" in a("repr(agent.departure(30))")
        b.thaw()
        a("until(lambda: agent.is_alive('b'))")


def test_a_ping_that_would_prove_nothing_is_unsupported(nixl_python, monkeypatch):
    monkeypatch.setenv("TOW_UCX_ERROR_MODE", "none")
    monkeypatch.setenv("UCX_TLS", "posix")
    with agents(nixl_python) as (a, b):
        start_native(a, b, ucx_error_handling_mode="none")
        assert "needs no answer" in a("error_of(lambda: agent.ping('b', 30))")
        assert a("agent.connect('b')") is None


def test_nixl_cannot_be_fenced_and_is_shown_no_region_with_rights(nixl_python):
    with agents(nixl_python) as (a, b):
        start_native(a, b)
        error = a("error_of(lambda: agent.fence('b'))")
        assert "is a NIXL agent, which cannot be fenced" in error
        rights = ["both", "read", "write", "none"]
        a("kept = [agent.register(bytearray(64), peers=one) for one in rights]", rights=rights)
        b("agent.add_remote_agent(blob)", blob=a("agent.metadata()"))
        addresses = a("[region.address for region in kept]")
        assert [b(f"knows('a', [({one}, 64)])") for one in addresses] == [True, False, False, False]


@pytest.mark.parametrize("library", ["current", "system"])
def test_a_fence_that_may_have_missed_a_nixl_initiator_fails(nixl_python, library, monkeypatch):
    if library == "system":
        monkeypatch.setenv("TOW_UCX_LIB", "libucp.so.0")
        monkeypatch.setenv("UCX_NET_DEVICES", "near")
        monkeypatch.setenv("TOW_BIND", "lo,near")
    with agents(nixl_python, isolated=library == "system") as (a, b):
        a("import towline; agent = towline.Agent('a')")
        there = a("(kept := agent.register(bytearray(64))).address")
        blob = a("agent.metadata()")
        assert a("agent.fence('b')") is None  # nobody has connected

        b("start('b'), agent.add_remote_agent(blob)", blob=blob)
        here = b("region(64, 1)")
        b(f"move('WRITE', [({here}, 64)], 'a', [({there}, 64)])")
        assert "may be a NIXL agent" in a("error_of(lambda: agent.fence('b'))")

        a("ours = towline.Agent('b', routes='ucx')")  # that it obeys says nothing of its namesake
        a("ours.read(bytearray(64), ours.attach(kept.pages().share())).wait(); ours.close()")
        assert "may be a NIXL agent" in a("error_of(lambda: agent.fence('b'))")

        a("ours = towline.Agent('loaded'); agent.load(ours.metadata())")
        assert a("agent.fence('loaded')") is None

        b.kill()
        a("until(lambda: not error_of(lambda: agent.fence('b')))")


def test_a_fence_that_cannot_count_nixl_agents_trusts_names_that_towline_gave(monkeypatch):
    monkeypatch.setenv("TOW_UCX_ERROR_MODE", "none")
    with Other() as a:
        a(SIDE)
        a("import towline; agent = towline.Agent('a'); kept = agent.register(bytearray(64))")
        for route in ("ucx", "tcp", "ring"):
            a("ours = towline.Agent(route, routes=route)", route=route)
            a("ours.read(bytearray(64), ours.attach(kept.pages().share())).wait(); ours.close()")
            assert a("agent.fence(route)", route=route) is None
        assert "may be a NIXL agent" in a("error_of(lambda: agent.fence('b'))")


def test_a_towline_peer_that_only_pings_keeps_no_lease(monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", "ucx")
    with Other() as owner, Other() as pinger:
        owner("import towline; agent = towline.Agent('owner', timeout_ms=500)")
        owner("region = agent.register(bytearray(8))")
        pinger("import time, towline; agent = towline.Agent('pinger')")
        pinger("there = agent.attach(shared)", shared=owner("region.pages().share()"))
        pinger("read = agent.read(bytearray(8), there).wait()")
        pinger("for _ in range(13): time.sleep(0.1), agent.ping('owner')")  # a lease lasts 1 s
        pinger.freeze()
        assert owner("agent.fence('pinger')") is None


def test_the_listener(nixl_python, order):
    with agents(nixl_python, isolated=True) as sides:
        a, b = sides[::order]
        a("start('a', 5001)")
        b("start('b', 5002)")
        here, there = a("region(5000, 1)"), b("region(5000, 2)")
        a("agent.fetch_remote_metadata('b', '127.0.0.1', 5002)")
        a(f"until(lambda: knows('b', [({there}, 5000)]))")
        check_move(a, b, "READ", [(here, 5000)], [(there, 5000)])
        a("agent.send_local_metadata('127.0.0.1', 5002)")
        b(f"until(lambda: knows('a', [({here}, 5000)]))")
        a("agent.invalidate_local_metadata('127.0.0.1', 5002)")
        b(f"until(lambda: not knows('a', [({here}, 5000)]))")


@pytest.fixture
def etcd(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with etcd_server.serve(tmp_path) as url:
        monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", url)
        yield


def test_etcd(nixl_python, order, etcd):
    with agents(nixl_python) as sides:
        a, b = sides[::order]
        here, there = start(a, b)
        b("agent.send_local_metadata()")
        a("agent.fetch_remote_metadata('b')")
        a(f"until(lambda: knows('b', [({there}, 100)]))")
        check_move(a, b, "READ", [(here, 100)], [(there, 100)])
        later = b("region(100, 3)")
        b(f"agent.send_partial_agent_metadata(buffers[{later}][1], False, ['UCX'], label='more')")
        a("agent.fetch_remote_metadata('b', label='more')")
        a(f"until(lambda: knows('b', [({later}, 100)]))")
        check_move(a, b, "WRITE", [(here, 100)], [(later, 100)])
        b("agent.invalidate_local_metadata()")
        a(f"until(lambda: not knows('b', [({there}, 100)]))")


def test_tcpstore(nixl_python, build, monkeypatch):
    """Both directions are in one test, since torch takes seconds to import."""
    monkeypatch.setenv("NIXL_TCPSTORE_ENDPOINT", "::1:29500")
    monkeypatch.setenv("NIXL_TCPSTORE_OP_TIMEOUT_MS", "30000")
    with (
        agents(nixl_python, isolated=True) as (ours, theirs),
        Other(build / "torch-tools/bin/python", prefix=beside(ours)) as torch,
    ):
        support = str(Path(__file__).parent.parent / "support")
        torch("import sys; sys.path.append(support); from torch_store import *", support=support)
        torch("start()")
        memory = dict(zip((ours, theirs), start(ours, theirs), strict=True))
        for seeker, peer, name in ((ours, theirs, "b"), (theirs, ours, "a")):
            first = memory[peer]
            seeker("agent.fetch_remote_metadata(name)", name=name)
            peer("agent.send_local_metadata()")
            seeker(f"until(lambda: knows(name, [({first}, 100)]))")
            later = peer("region(5000, ord(name))", name=name)
            partial = f"buffers[{later}][1], False, ['UCX']"
            unlabelled = peer(f"error_of(lambda: agent.send_partial_agent_metadata({partial}))")
            assert "NIXL_ERR_INVALID_PARAM" in unlabelled
            peer(f"agent.send_partial_agent_metadata({partial}, label='more')")
            seeker("agent.fetch_remote_metadata(name, label='more')")
            seeker(f"until(lambda: knows(name, [({later}, 5000)]))")
            for there in (first, later):
                local, remote = [(seeker("region(5000, 9)"), 5000)], [(there, 5000)]
                seeker("move('READ', local, name, remote)", local=local, remote=remote)
                assert seeker("sums(local)") == peer("sums(remote)", remote=remote)
            assert torch("has(name) and has(name, 'more')", name=name)
            peer("agent.invalidate_local_metadata()")
            deadline = time.monotonic() + 30
            while torch("has(name) or has(name, 'more')"):
                assert time.monotonic() < deadline
                time.sleep(0.01)
            assert seeker(f"knows(name, [({later}, 5000)])")
        torch.kill()
