"""The C API's shape, and its behaviour beside that of NIXL's own library."""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from capi_binding import CURRENT, OLD, SCALARS, Api

HERE = Path(__file__).parent
EVERY = CURRENT | OLD
MAY_BE_NULL = {"opt_args", "metadata"}
MAY_BE_NULL_IN = {("check_remote_md", "descs"), ("remote_dlist_add_desc", "remote_agent")}


def exported(library):
    table = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return set(re.findall(r" T nixl_capi_(\w+)$", table, re.MULTILINE))


def test_the_library_exports_both_headers_and_all_of_nixls(build, nixl_library):
    assert exported(build / "libnixl_capi.so") == set(EVERY)
    assert exported(nixl_library) == set(CURRENT)
    assert len(OLD) == 88


@pytest.mark.parametrize("name", EVERY)
def test_a_c_test_checks_the_result_of(name):
    tests = "".join(path.read_text() for path in HERE.glob("*.c"))
    checked = rf"(OK|FAILS|INVALID|NOT_FOUND|assert_\w+)\(\s*(finish\([^()]*)?nixl_capi_{name}\("
    assert re.search(checked.replace("v05_", ""), tests)


def test_each_null_argument_is_invalid(build):
    api = Api(build / "libnixl_capi.so", EVERY)
    agent = api.get("create_agent", b"a", ...)
    mems, params = api.get("get_plugin_params", agent, b"UCX", ..., ...)
    memory, scratch = ctypes.create_string_buffer(8), ctypes.create_string_buffer(256)
    valid = {"agent": agent, "mem_list": mems, "params": params, "mem_view": scratch}
    valid["backend"] = api.get("create_backend", agent, b"UCX", params, ...)
    valid["string_list"] = api.get("get_available_plugins", agent, ...)
    valid["param_iter"] = api.get("params_create_iterator", params, ...)
    for kind in ("opt_args", "notif_map", "query_resp_list", "xfer_dlist_handle"):
        valid[kind] = api.get(f"create_{kind}", ...)
    for kind in ("reg_dlist", "xfer_dlist", "remote_dlist"):
        valid[kind] = api.get(f"create_{kind}", 0, ...)
    blocks = valid["xfer_dlist"]
    api.reg_dlist_add_desc(valid["reg_dlist"], ctypes.addressof(memory), 8, 0, None, 0)
    api.xfer_dlist_add_desc(blocks, ctypes.addressof(memory), 8, 0)
    api.register_mem(agent, valid["reg_dlist"], None)
    valid["xfer_req"] = api.get("create_xfer_req", agent, 0, blocks, blocks, b"a", ..., None)

    def value(kind):
        handle = valid.get(kind.removeprefix("nixl_capi_").removesuffix("_t"))
        return 1 if kind in SCALARS else handle or (b"a" if kind == "const char *" else scratch)

    tried = 0
    for name, parameters in EVERY.items():
        for at, (kind, parameter) in enumerate(parameters):
            optional = parameter in MAY_BE_NULL or (name, parameter) in MAY_BE_NULL_IN
            if kind not in SCALARS and not optional:
                args = [None if i == at else value(one) for i, (one, _) in enumerate(parameters)]
                assert getattr(api, name)(*args) == -1, (name, parameter)
                tried += 1
    assert tried > 200
    assert api.destroy_agent(agent) == 0


@pytest.mark.parametrize("seed", range(4))
def test_seeded_calls_give_what_nixl_gives(build, nixl_library, seed):
    def trace(library):
        env = {**os.environ, "NIXL_TELEMETRY_ENABLE": "y" if seed else "n", "UCX_TLS": "tcp,self"}
        command = [sys.executable, HERE / "capi_script.py", library, str(seed)]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
        assert result.returncode == 0, result.stderr[-2000:]
        return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]

    ours, theirs = trace(build / "libnixl_capi.so"), trace(nixl_library)
    for at, (mine, nixls) in enumerate(zip(ours, theirs, strict=False)):
        assert mine == nixls, ours[max(at - 5, 0) : at]
    assert len(ours) == len(theirs)
    assert sum(line[:2] == ["transfer", 0] for line in ours) > 50
    assert {line[1] for line in ours if isinstance(line[1], int)} >= {0, -1, -2, -3, -6}
