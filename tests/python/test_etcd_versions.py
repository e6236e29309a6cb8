"""etcd 3.7 leaves the lease out of a keys-only reply. A proxy makes an older etcd do the same."""

import contextlib
import socket
import socketserver
import threading

import etcd_server
import pytest

import towline

PREFACE, FRAME_HEAD, DATA, GRPC_PREFIX = 24, 9, 0, 5
# The numbers of fields: in a transaction, in its reply, in a step of either, in a range, in the
# reply to a range and in a pair. No pair has the last.
SUCCESS, RESPONSES, RANGE, KEYS_ONLY, PAIRS, LEASE, UNKNOWN = 2, 3, 1, 8, 2, 6, 15


def varint(data, at):
    """Returns the number and where it ends."""
    end = next(i for i in range(at, len(data)) if data[i] < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[at:end])), end


def fields(message, number):
    """Each such field of a protobuf message: its first byte on, and its bytes if it has any."""
    at = 0
    while at < len(message):
        tag, after_tag = varint(message, at)
        value, start = varint(message, after_tag)
        end = start + value if tag & 7 == 2 else start
        if tag >> 3 == number:
            yield message[at:], message[start:end]
        at = end


def parts(message, *numbers):
    if not numbers:
        return [message]
    return [part for _, inner in fields(message, numbers[0]) for part in parts(inner, *numbers[1:])]


def drop_leases(request, reply):
    """Gives them a number that the client skips. Returns how many it dropped."""
    dropped = 0
    for asked, answer in zip(parts(request, SUCCESS), parts(reply, RESPONSES), strict=False):
        if parts(asked, RANGE, KEYS_ONLY):
            for pair in parts(answer, RANGE, PAIRS):
                for field, _ in fields(pair, LEASE):
                    field[0] = UNKNOWN << 3
                    dropped += 1
    return dropped


def relay(source, sink, edit):
    """Passes on frames of HTTP/2. Every message here is small enough for one."""
    with contextlib.suppress(OSError):
        while len(head := source.recv(FRAME_HEAD, socket.MSG_WAITALL)) == FRAME_HEAD:
            size = int.from_bytes(head[:3], "big")
            payload = bytearray(source.recv(size, socket.MSG_WAITALL) if size else b"")
            if head[3] == DATA and payload:
                edit(head[5:], memoryview(payload)[GRPC_PREFIX:])
            sink.sendall(head + payload)
        sink.shutdown(socket.SHUT_RDWR)


class Proxy(socketserver.BaseRequestHandler):
    def handle(self):
        requests = {}

        def edit(stream, reply):
            if b"/metadata" in bytes(requests[stream]):
                self.server.dropped += drop_leases(requests[stream], reply)

        with socket.create_connection(self.server.etcd) as etcd:
            etcd.sendall(self.request.recv(PREFACE, socket.MSG_WAITALL))
            back = threading.Thread(target=relay, args=(etcd, self.request, edit))
            back.start()
            relay(self.request, etcd, requests.__setitem__)
            back.join()


@pytest.fixture
def proxy(tmp_path):
    with (
        etcd_server.serve(tmp_path) as url,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as server,
    ):
        server.etcd, server.dropped = ("127.0.0.1", int(url.rpartition(":")[2])), 0
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_discovery_needs_no_lease_in_keys_only_replies(proxy):
    settings = {"etcd_endpoints": f"127.0.0.1:{proxy.server_address[1]}", "etcd_wait": 0}
    with (
        towline.Agent("a") as a,
        towline.Agent("b") as b,
        towline.Discovery(a, **settings) as ours,
        towline.Discovery(b, **settings) as theirs,
    ):
        ours.publish()
        theirs.publish()
        ours.lookup("b")
        a.ping("b", 30)
    assert proxy.dropped
