"""A real S3 server on loopback: MinIO, with rclone as a second client."""

import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

BUCKET, ACCESS_KEY, SECRET_KEY = "cache", "tester", "not/much+of=a-secret"
PREFIXES = ("AWS_", "TOW_S3_", "AZURE_", "TOW_AZURE_", "IDENTITY_", "MSI_")


def clean_environment(environ):
    """Leaves no variable or file of a cloud's that could lead off loopback."""
    for name in [name for name in environ if name.startswith(PREFIXES)]:
        del environ[name]
    environ["AWS_ENDPOINT_URL"] = environ["AZURE_POD_IDENTITY_AUTHORITY_HOST"] = (
        "http://127.0.0.1:1"
    )
    environ["AWS_EC2_METADATA_DISABLED"] = "true"
    environ["AWS_CONFIG_FILE"] = environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull


class Server:
    def __init__(self, build, parent=None):
        self._tools = Path(build).resolve() / "s3-tools/bin"
        self._directory = tempfile.TemporaryDirectory(prefix="tow-s3-", dir=parent)
        self.directory = Path(self._directory.name)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.settings = {
            "endpoint_override": f"http://{self._address}",
            "bucket": BUCKET,
            "access_key": ACCESS_KEY,
            "secret_key": SECRET_KEY,
        }

    def __enter__(self):
        self._process = subprocess.Popen(
            [self._tools / "minio", "server", "--quiet", "--address", self._address, "data"],
            cwd=self.directory,
            env={
                "HOME": str(self.directory),
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
                "MINIO_CALLHOME_ENABLE": "off",
                "MINIO_ROOT_USER": ACCESS_KEY,
                "MINIO_ROOT_PASSWORD": SECRET_KEY,
            },
            stdout=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + 60
        while self.rclone("mkdir", f"s3:{BUCKET}", check=False).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError("MinIO did not start")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._directory.cleanup()

    def rclone(self, *arguments, check=True):
        """The remote "s3:" is this server."""
        return subprocess.run(
            [self._tools / "rclone", "--quiet", "--retries=1", "--low-level-retries=1", *arguments],
            env={
                "HOME": str(self.directory),
                "RCLONE_CONFIG": os.devnull,
                "RCLONE_CONFIG_S3_TYPE": "s3",
                "RCLONE_CONFIG_S3_PROVIDER": "Minio",
                "RCLONE_CONFIG_S3_ENDPOINT": self.settings["endpoint_override"],
                "RCLONE_CONFIG_S3_ACCESS_KEY_ID": ACCESS_KEY,
                "RCLONE_CONFIG_S3_SECRET_ACCESS_KEY": SECRET_KEY,
                "AWS_EC2_METADATA_DISABLED": "true",
            },
            stdout=subprocess.PIPE,
            stderr=None if check else subprocess.DEVNULL,
            check=check,
        )

    def get(self, key):
        return self.rclone("cat", f"s3:{BUCKET}/{key}").stdout
