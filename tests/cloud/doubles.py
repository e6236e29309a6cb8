"""What the doubles of a cloud's services share, and steps that many tests take."""

import contextlib
import json
import os
import ssl
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

SECRET = "hush"  # every key and token that a double deals in has this in it


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.url = urlsplit(self.path)
        self.query = dict(parse_qsl(self.url.query, keep_blank_values=True))
        status, body, headers = self.server.answer(self)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        with contextlib.suppress(OSError):
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    def log_message(self, *_):
        pass


class Double(ThreadingHTTPServer):
    """A server on loopback. Its answer() gives a request's status, body and headers."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.errors = []
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def handle_error(self, *_):
        if not isinstance(sys.exc_info()[1], OSError):
            self.errors.append(traceback.format_exc())

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.errors, self.errors[0]


def write(agent, key, size=1000):
    data = bytearray(os.urandom(size))
    agent.write(agent.register(data).pages(size), agent.open_object(key).pages(size)).wait(60)
    return data


def read(agent, key, size=1000):
    data = bytearray(size)
    agent.read(agent.register(data).pages(size), agent.open_object(key).pages(size)).wait(60)
    return data


def round_trip(agent, key="key", size=1000):
    assert write(agent, key, size) == read(agent, key, size)


@contextlib.contextmanager
def fails(kind, words):
    with pytest.raises(kind, match=words) as caught:
        yield
    assert SECRET not in str(caught.value)


def finding_of(build, name, *arguments):
    """What `tow check` says of one thing."""
    command, env = (
        [build / "tow", "check", "--json", *arguments],
        os.environ | {"TOW_ROUTES": "self"},
    )
    said = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert SECRET not in said.stdout + said.stderr
    return next(one for one in json.loads(said.stdout)["findings"] if one["check"] == name)
