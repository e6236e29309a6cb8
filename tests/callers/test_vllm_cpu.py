"""Disaggregated prefill and decode in unmodified vLLM, on the CPU."""

import contextlib
import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import pytest
from transformers import AutoConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 128
ROLES = ("kv_producer", "kv_consumer")
PROMPT = (
    "The tugboat left the harbour at dawn, with a heavy barge on its towline. " * 20 + "At noon"
)
ENV = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, log, role=None, connector=None):
        self.port, self.log = free_port(), log
        command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1"]
        command += (
            f"--port {self.port} --enforce-eager --max-model-len 1024 --dtype float32".split()
        )
        command += ["--block-size", str(BLOCK), "--no-enable-prefix-caching"]
        if role:
            config = {"kv_connector": connector, "kv_role": role, "kv_buffer_device": "cpu"}
            command += [
                "--kv-transfer-config",
                json.dumps({**config, "kv_load_failure_policy": "fail"}),
            ]
        env = {**os.environ, **ENV, "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port())}
        with open(log, "w") as output:
            self.process = subprocess.Popen(
                command, env=env, stdout=output, stderr=output, start_new_session=True
            )

    def get(self, path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            body and json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request, timeout=300) as reply:
            return reply.read().decode()

    def wait_until_ready(self):
        for _ in range(900):
            assert self.process.poll() is None, self.log.read_text()[-5000:]
            with contextlib.suppress(OSError):
                return self.get("/health")
            time.sleep(1)
        raise TimeoutError(self.log.read_text()[-5000:])

    def complete(self, **extra):
        body = {"model": MODEL, "prompt": PROMPT, "temperature": 0, "max_tokens": 32, **extra}
        return json.loads(self.get("/v1/completions", body))

    def metric(self, name):
        return sum(
            map(
                float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", self.get("/metrics"), re.MULTILINE)
            )
        )

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


# vLLM's Mooncake connector asks torch for the current GPU, which this machine lacks.
NO_GPU = "import torch\ndef pretend(): torch.accelerator.current_device_index = lambda: 0\n"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Starts servers, given the roles and a connector."""
    folder = tmp_path_factory.mktemp("vllm")
    # vLLM looks up its version under its own name, and picks the CPU by the suffix.
    (folder / "vllm.dist-info").mkdir()
    record = f"Metadata-Version: 2.1\nName: vllm\nVersion: {version('vllm-cpu')}+cpu\n"
    (folder / "vllm.dist-info/METADATA").write_text(record)
    (folder / "no_gpu.dist-info").mkdir()
    (folder / "no_gpu.dist-info/METADATA").write_text("Name: no_gpu\nVersion: 1\n")
    plugin = "[vllm.general_plugins]\nno_gpu = no_gpu:pretend\n"
    (folder / "no_gpu.dist-info/entry_points.txt").write_text(plugin)
    (folder / "no_gpu.py").write_text(NO_GPU)

    @contextlib.contextmanager
    def start(roles, connector=None):
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, PYTHONPATH=str(folder)))
            started = [
                Server(folder / f"{connector}-{role}.log", role, connector) for role in roles
            ]
            for server in started:
                stack.callback(server.close)
            for server in started:
                server.wait_until_ready()
            yield started

    return start


@pytest.fixture(scope="module")
def expected(servers):
    """A single server's text, and the bytes in the blocks of its prompt."""
    with servers([None]) as (single,):
        result = single.complete()
    config, tokens = AutoConfig.from_pretrained(MODEL), result["usage"]["prompt_tokens"]
    per_token = config.num_hidden_layers * 2 * config.num_key_value_heads * config.head_dim * 4
    return result["choices"][0]["text"], math.ceil(tokens / BLOCK) * BLOCK * per_token


def test_disaggregated_output_equals_a_single_servers(servers, expected):
    with servers(ROLES, "NixlConnector") as (prefill, decode):
        handoff = prefill.complete(max_tokens=1, kv_transfer_params={"do_remote_decode": True})
        result = decode.complete(kv_transfer_params=handoff["kv_transfer_params"])
        moved = decode.metric("nixl_bytes_transferred_sum")
        assert decode.metric("nixl_num_failed_transfers_total") == 0
    assert (result["choices"][0]["text"], moved) == expected


def test_the_same_through_the_mooncake_connector(servers, expected, monkeypatch, until):
    """This does what vLLM's proxy does. The connector gives its figures only in the log."""
    bootstrap = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("VLLM_MOONCAKE_BOOTSTRAP_PORT", bootstrap.rpartition(":")[2])
    with servers(ROLES, "MooncakeConnector") as (prefill, decode):
        with urllib.request.urlopen(f"{bootstrap}/query", timeout=60) as reply:
            engine = json.load(reply)["0"]["engine_id"]
        handoff = {"transfer_id": "first", "do_remote_decode": True, "do_remote_prefill": False}
        prefill.complete(max_tokens=1, kv_transfer_params=handoff)
        handoff |= {"do_remote_decode": False, "do_remote_prefill": True}
        handoff |= {"remote_engine_id": engine, "remote_bootstrap_addr": bootstrap}
        result = decode.complete(kv_transfer_params=handoff)
        prefill.complete(max_tokens=1)  # a step in which it collects its figures
        figures = until(lambda: re.search(r"successful transfers=1,.*", prefill.log.read_text()))[0]
        print(figures)
    moved = float(re.search(r"Avg MB per transfer=([\d.]+)", figures)[1]) * 2**20
    assert "failed transfers=0" in figures
    assert (result["choices"][0]["text"], moved) == expected
