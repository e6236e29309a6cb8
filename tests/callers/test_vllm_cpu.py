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

from transformers import AutoConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 128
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
    def __init__(self, log, role=None):
        self.port, self.log = free_port(), log
        command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1"]
        command += (
            f"--port {self.port} --enforce-eager --max-model-len 1024 --dtype float32".split()
        )
        command += ["--block-size", str(BLOCK), "--no-enable-prefix-caching"]
        if role:
            config = {"kv_connector": "NixlConnector", "kv_role": role, "kv_buffer_device": "cpu"}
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


def test_disaggregated_output_equals_a_single_servers(tmp_path, monkeypatch):
    # vLLM looks up its version under its own name, and picks the CPU by the suffix.
    (tmp_path / "vllm.dist-info").mkdir()
    record = f"Metadata-Version: 2.1\nName: vllm\nVersion: {version('vllm-cpu')}+cpu\n"
    (tmp_path / "vllm.dist-info/METADATA").write_text(record)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with contextlib.ExitStack() as stack:
        single, prefill, decode = servers = [
            stack.enter_context(contextlib.closing(Server(tmp_path / f"{role}.log", role)))
            for role in (None, "kv_producer", "kv_consumer")
        ]
        for server in servers:
            server.wait_until_ready()
        expected = single.complete()
        handoff = prefill.complete(max_tokens=1, kv_transfer_params={"do_remote_decode": True})
        result = decode.complete(kv_transfer_params=handoff["kv_transfer_params"])
        moved, failed = (
            decode.metric("nixl_bytes_transferred_sum"),
            decode.metric("nixl_num_failed_transfers_total"),
        )

    config, tokens = AutoConfig.from_pretrained(MODEL), expected["usage"]["prompt_tokens"]
    per_token = config.num_hidden_layers * 2 * config.num_key_value_heads * config.head_dim * 4
    print(f"{tokens} prompt tokens, {moved:.0f} bytes moved: {result['choices'][0]['text']!r}")
    assert result["choices"][0]["text"] == expected["choices"][0]["text"]
    assert (moved, failed) == (math.ceil(tokens / BLOCK) * BLOCK * per_token, 0)
