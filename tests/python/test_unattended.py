"""What nobody waits for, and what is under way when a process exits, forks or gets Ctrl-C."""

import os
import signal
import subprocess
import sys
import time

import pytest

import nixl
import towline

SIZE = 256 << 20
WRITER = f"""
import multiprocessing, resource, sys, numpy as np, towline
def write(limit=resource.RLIM_INFINITY):
    global agent
    agent = towline.Agent("writer")
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    data = np.full({SIZE}, 7, "uint8")
    file = agent.open_file(sys.argv[1], create=True).pages({SIZE})
    return agent.write(data if borrowed else agent.register(data).pages(), file)
borrowed = False
"""
FORKED = """
child = multiprocessing.get_context("fork").Process(target=write)
child.start()
child.join()
"""
THREADED = """
import threading
def late():
    threading.main_thread().join()
    write()
def start():
    if early:
        towline.Agent("early")
    threading.Thread(target=late).start()
child = multiprocessing.get_context("fork").Process(target=start)
child.start()
child.join()
"""


def run(script, *args):
    command = [sys.executable, "-c", script, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stderr


@pytest.mark.parametrize(
    "ending",
    [
        "write()",
        "borrowed = True; write()",
        "write(); agent.close()",
        "write(); del agent",
        "transfer = write(); del agent, transfer",
        FORKED,
        "early = True" + THREADED,
        "early = False" + THREADED,
    ],
    ids=["exit", "unregistered", "close", "drop", "drop-last", "child", "thread", "late-thread"],
)
def test_a_dropped_write_is_finished(tmp_path, ending):
    assert run(WRITER + ending, tmp_path / "file") == ""
    assert (tmp_path / "file").read_bytes().count(7) == SIZE
    (tmp_path / "file").unlink()


@pytest.mark.parametrize("limit", [0, 1 << 20])
@pytest.mark.parametrize("borrowed", [False, True])
def test_a_dropped_write_that_fails_is_logged(tmp_path, limit, borrowed):
    log = run(f"{WRITER}borrowed = {borrowed}; write({limit})", tmp_path / "file")
    assert log.count("nobody waited for has failed: WRITE over file") == 1
    assert "too large" in log


def test_at_exit_an_agent_outlasts_the_dropped_transfers_to_it(tmp_path):
    script = f"""
import sys, numpy as np, towline
a, b = towline.Agent("a", routes="tcp"), towline.Agent("b")
file = np.memmap(sys.argv[1], mode="w+", shape={SIZE})
a.write(np.full({SIZE}, 7, "uint8"), a.attach(b.register(file).pages().share()))
"""
    assert run(script, tmp_path / "file") == ""
    assert (tmp_path / "file").read_bytes().count(7) == SIZE
    (tmp_path / "file").unlink()


def test_a_dropped_transfer_lets_go_of_its_buffer_once_it_has_ended(other):
    other("import towline; agent = towline.Agent('b', routes='tcp'); data = bytearray(b'abcd')")
    buffer = bytearray(4)
    with towline.Agent("a") as agent:
        theirs = agent.attach(other("agent.register(data).pages().share()"))
        other.freeze()
        agent.read(buffer, theirs)
        with pytest.raises(BufferError):
            buffer.append(0)
        other.thaw()
    buffer.append(0)
    assert buffer == b"abcd\0"


def test_a_late_done_does_not_end_the_loan_of_the_next_post(other, monkeypatch):
    other("import towline; agent = towline.Agent('b', routes='tcp'); data = bytearray(b'abcd')")
    buffer, status = bytearray(4), towline._core.request_status

    def overtaken(request):  # as if by another thread, while this one waits for the GIL
        running = status(request)
        other.freeze()
        transfer.post()
        return running

    with towline.Agent("a") as agent:
        theirs = agent.attach(other("agent.register(data).pages().share()"))
        transfer = agent.read(buffer, theirs).wait(30)
        monkeypatch.setattr(towline._core, "request_status", overtaken)
        assert transfer.done()
        transfer = None
        with pytest.raises(BufferError):
            buffer.append(0)
        other.thaw()


def test_send_notif_raises_after_a_loss(other, caplog):
    other("import nixl; agent = nixl.nixl_agent('b')")
    agent = nixl.nixl_agent("a")
    agent.make_connection(agent.add_remote_agent(other("agent.get_agent_metadata()")))
    other.kill()
    agent.send_notif("b", b"lost")
    deadline = time.monotonic() + 30
    while "may not have reached" not in caplog.text:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    with pytest.raises(nixl._bindings.nixlRemoteDisconnectError, match="1 notification"):
        agent.send_notif("b", b"next")


# With this timeout, a call that waited it out would fail the test.
STUCK = """
import os, sys
os.environ["TOW_TIMEOUT_MS"] = "1 h"
import nixl, towline
blob = bytes.fromhex(sys.argv[1])
theirs, ours = nixl.nixl_agent("a"), towline.Agent("native")
theirs.add_remote_agent(blob), ours.load(blob)
"""


@pytest.fixture
def frozen(other):
    other("import nixl; agent = nixl.nixl_agent('b')")
    blob = other("agent.get_agent_metadata()")
    other.freeze()
    return blob.hex()


def test_an_exit_gives_up_on_a_frozen_peer_and_says_so(frozen):
    log = run(STUCK + "theirs.send_notif('b', b'x'); ours.notify('b', b'x')", frozen)
    assert log.count('1 notification may not have reached "b"') == 2


@pytest.mark.parametrize(
    "call", ["theirs.make_connection('b')", "ours.connect('b')", "ours.ping('b')"]
)
def test_ctrl_c_interrupts_a_wait_for_a_frozen_peer(frozen, call):
    # The alarm strikes inside the call, however slow this machine is to get there.
    script = f"""{STUCK}
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    {call}
except KeyboardInterrupt:
    sys.exit("interrupted")
"""
    command = [sys.executable, "-c", script, frozen]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert (ended.returncode, ended.stderr) == (1, "interrupted\n")


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_the_child_of_a_fork_waits_for_no_lock_of_its_parent():
    with towline.Agent("a") as agent, towline.Discovery(agent) as discovery:
        region = agent.register(bytearray(8))
        calls = [lambda: agent.register(bytearray(8)), lambda: agent.open_file(0), region.close]
        # As if other threads were inside these calls.
        with agent._registering, region._closing, discovery._turn:
            child = os.fork()
            if child == 0:
                try:
                    signal.alarm(30)
                    for call in [*calls, discovery.unpublish]:
                        with pytest.raises(towline.ClosedError):
                            call()
                    os._exit(0)
                finally:
                    os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
