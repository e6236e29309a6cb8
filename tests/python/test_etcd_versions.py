"""etcd 3.7 leaves the lease out of a keys-only reply. A proxy makes an older etcd do the same."""

import contextlib
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import etcd_server
import pytest

import towline


def drop_leases(request, reply):
    """Returns how many it dropped."""
    ranges = [(request, reply)]
    for asked, answer in zip(request.get("success", []), reply.get("responses", []), strict=False):
        ranges.append((asked.get("request_range", {}), answer.get("response_range", {})))
    pairs = [pair for ask, got in ranges if ask.get("keys_only") for pair in got.get("kvs", [])]
    return sum(pair.pop("lease", None) is not None for pair in pairs)


class Proxy(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        etcd = http.client.HTTPConnection(self.server.etcd)
        with contextlib.closing(etcd), contextlib.suppress(OSError, http.client.HTTPException):
            etcd.request("POST", self.path, body)
            response = etcd.getresponse()
            self.send_response(response.status)
            self.end_headers()
            for line in response:
                reply = json.loads(line)
                self.server.dropped += drop_leases(json.loads(body), reply)
                self.wfile.write(json.dumps(reply).encode() + b"\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(tmp_path):
    with etcd_server.serve(tmp_path) as url, ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.etcd, server.dropped = url.removeprefix("http://"), 0
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_discovery_needs_no_lease_in_keys_only_replies(proxy):
    settings = {"etcd_endpoints": f"127.0.0.1:{proxy.server_port}", "etcd_wait": 0}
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
