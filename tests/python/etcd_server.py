"""Real etcd servers on loopback."""

import contextlib
import json
import os
import re
import socket
import ssl
import subprocess
import time
import urllib.request
from pathlib import Path


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def certify(directory, name, usage=None):
    """Writes name.pem and name.key. With a `usage`, the authority named ca signs it."""
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if usage:
        command += ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"extendedKeyUsage={usage}"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1"]
    # A test may have given this process another OpenSSL.
    environment = {"PATH": os.environ["PATH"]}
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)


class Member:
    """One server. It gets all its settings from a file, as under most installers."""

    def __init__(self, cluster, name, port, peer_url, settings):
        self.cluster, self.name, self.process = cluster, name, None
        self.url = f"http{'s' if cluster.secure else ''}://127.0.0.1:{port}"
        self.log = cluster.directory / f"{name}.log"
        self.settings = {
            "name": name,
            "data-dir": f"{name}.data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            **settings,
        }

    def launch(self):
        (self.cluster.directory / f"{self.name}.yml").write_text(json.dumps(self.settings))
        command = [self.cluster.program, f"--config-file={self.name}.yml"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.cluster.directory, stderr=log)

    def wait(self):
        deadline = time.monotonic() + 30
        while self.metric("etcd_server_has_leader") != 1:
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)

    def start(self):
        self.launch()
        self.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def metric(self, pattern):
        """The sum of the series that match, or None if the server does not answer."""
        handlers = urllib.request.ProxyHandler({}), self.cluster.https_handler()
        try:
            with urllib.request.build_opener(*handlers).open(
                f"{self.url}/metrics", None, 30
            ) as got:
                text = got.read().decode()
        except OSError:
            return None
        return sum(map(float, re.findall(rf"^{pattern}\S* (\S+)$", text, re.MULTILINE)))

    def calls(self, method):
        return self.metric(f'grpc_server_started_total{{grpc_method="{method}"')


class Cluster:
    """With `secure` it has TLS, with a certificate that is for servers only, and demands one of
    its clients. Other keywords are settings of etcd."""

    def __init__(self, directory, program="etcd", size=1, secure=False, **settings):
        self.directory, self.program, self.secure = Path(directory), program, secure
        self.root = []
        ports = free_ports(2 * size)
        peers = {f"member{i}": f"http://127.0.0.1:{ports[size + i]}" for i in range(size)}
        settings = {key.replace("_", "-"): value for key, value in settings.items()}
        # A quick election allows short leases, and a cheap hash makes logins quick.
        settings |= {"heartbeat-interval": 20, "election-timeout": 100 if size == 1 else 300}
        settings |= {"bcrypt-cost": 4, "initial-cluster": ",".join(map("=".join, peers.items()))}
        if secure:
            certify(directory, "ca")
            certify(directory, "server", "serverAuth")
            certify(directory, "root", "clientAuth")
            settings["client-transport-security"] = {
                "cert-file": "server.pem",
                "key-file": "server.key",
                "trusted-ca-file": "ca.pem",
                "client-cert-auth": True,
            }
        self.members = [
            Member(self, name, port, url, settings)
            for port, (name, url) in zip(ports, peers.items(), strict=False)
        ]
        self.urls = [member.url for member in self.members]

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(self)
            for member in self.members:
                member.launch()
            for member in self.members:
                member.wait()
            stack.pop_all()
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.kill()

    def https_handler(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.secure:
            context.load_verify_locations(self.directory / "ca.pem")
            context.load_cert_chain(self.directory / "root.pem", self.directory / "root.key")
        return urllib.request.HTTPSHandler(context=context)

    def certificate(self, name):
        """Towline's settings for a new client certificate with this name."""
        certify(self.directory, name, "clientAuth")
        files = {"etcd_cacert": "ca.pem", "etcd_cert": f"{name}.pem", "etcd_key": f"{name}.key"}
        return {key: self.directory / file for key, file in files.items()}

    def control(self, *arguments):
        """Runs etcdctl as root, and returns what it printed."""
        command = ["etcdctl", f"--endpoints={','.join(self.urls)}", "--command-timeout=30s"]
        command += ["--dial-timeout=30s", *self.root]
        if self.secure:
            command += ["--cacert=ca.pem", "--cert=root.pem", "--key=root.key"]
        return subprocess.check_output([*command, *arguments], cwd=self.directory, text=True)

    def add_user(self, name, password, access="readwrite"):
        """Its role has the same name, and covers only the default namespace."""
        self.control("user", "add", name, f"--new-user-password={password}")
        self.control("role", "add", name)
        self.control("user", "grant-role", name, name)
        if access:
            self.permit(name, access)

    def permit(self, role, access):
        self.control("role", "grant-permission", role, "--prefix", access, "/nixl/agents/")

    def demand_logins(self):
        self.control("user", "add", "root:root")
        self.control("auth", "enable")
        self.root = ["--user=root:root"]


@contextlib.contextmanager
def serve(directory):
    """Gives the URL of one server, once it answers."""
    with Cluster(directory) as cluster:
        yield cluster.urls[0]
