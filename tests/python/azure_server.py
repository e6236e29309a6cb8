"""Azurite on loopback, with rclone as a second client."""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

CONTAINER, ACCOUNT = "cache", "devstoreaccount1"
# Microsoft publishes this key for its emulator.
KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="


def make_certificate(directory):
    """Gives the paths of a certificate for 127.0.0.1, and of its key."""
    certificate, key = f"{directory}/certificate.pem", f"{directory}/key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-subj", "/CN=server"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Server:
    """With `tls`, the paths of a certificate and its key, it also takes tokens."""

    def __init__(self, build, parent=None, tls=None):
        self._build, self._tls = Path(build).resolve(), tls
        self._directory = tempfile.TemporaryDirectory(prefix="tow-azure-", dir=parent)
        self.directory = Path(self._directory.name)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = str(probe.getsockname()[1])
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._port}/{ACCOUNT}"
        self.connection = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.url}"
        self.settings = {"connection_string": self.connection, "container_name": CONTAINER}
        self.settings |= {"ca_bundle": tls[0]} if tls else {}

    def __enter__(self):
        tools = self._build / "azure-tools/bin"
        command = [tools / "node", tools / "azurite-blob", "--silent", "--disableTelemetry"]
        command += ["--skipApiVersionCheck", "--blobHost", "127.0.0.1", "--blobPort", self._port]
        if self._tls:
            command += ["--oauth", "basic", "--cert", self._tls[0], "--key", self._tls[1]]
        self._process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.PIPE)
        if not any(b"listens" in line for line in self._process.stdout):
            self.__exit__()
            raise RuntimeError("Azurite did not start")
        self.rclone("mkdir", f"azure:{CONTAINER}")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()
        self._directory.cleanup()

    def rclone(self, *arguments):
        """The remote "azure:" is this server."""
        trust = ["--ca-cert", self._tls[0]] if self._tls else []
        return subprocess.run(
            [self._build / "s3-tools/bin/rclone", "--quiet", "--retries=1", *trust, *arguments],
            env={
                "HOME": str(self.directory),
                "RCLONE_CONFIG": os.devnull,
                "RCLONE_CONFIG_AZURE_TYPE": "azureblob",
                "RCLONE_CONFIG_AZURE_ACCOUNT": ACCOUNT,
                "RCLONE_CONFIG_AZURE_KEY": KEY,
                "RCLONE_CONFIG_AZURE_ENDPOINT": self.url,
            },
            stdout=subprocess.PIPE,
            check=True,
        )

    def get(self, name):
        return self.rclone("cat", f"azure:{CONTAINER}/{name}").stdout
