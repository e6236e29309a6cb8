"""Describes whichever nixl is installed, in plain values that can be compared."""

import importlib
import inspect
import re
import time
import types
from importlib.metadata import version  # noqa: F401

import numpy as np

import nixl
from nixl import _bindings as B  # noqa: F401

# What NIXL's modules merely import or leave lying about.
STRAYS = {"Enum", "Optional", "Union", "TYPE_CHECKING", "annotations", "detect_cuda_major"}
STRAYS |= {"attr", "sub_name", "submodules"}
# These are documented to differ in value, and this has overloads, which the script calls.
ANY_VALUE = {"HAVE_UCX_GPU_DEVICE_API", "LOGGING_CONFIG", "logger", "prepXferDlist"}


def parameters(function):
    """(name, default) for each. A pybind11 function has them only in its docstring."""
    if isinstance(function, types.FunctionType):
        found = inspect.signature(function).parameters.values()
        return [
            (
                "" if one.kind is one.POSITIONAL_ONLY else one.name,
                "" if one.default is one.empty else repr(one.default),
            )
            for one in found
            if one.name != "self"
        ]
    line = [line for line in function.__doc__.splitlines() if "->" in line][-1]
    while (shorter := re.sub(r"(?<=\w)\[[^][]*\]", "", line)) != line:
        line = shorter
    found = re.findall(r"(\w+): [^,=)]+(?:= ([^,)]+))?", line)
    return [
        ("" if name.startswith("arg") else name, default)
        for name, default in found
        if name != "self"
    ]


def describe(name, value):
    if name in ANY_VALUE:
        return "present"
    if isinstance(value, type):
        return "exception" if issubclass(value, Exception) else "class"
    if hasattr(value, "name") and hasattr(value, "value"):
        return value.name, int(value.value)
    if isinstance(value, types.FunctionType) or (callable(value) and "->" in (value.__doc__ or "")):
        return parameters(value)
    return repr(value) if isinstance(value, str | int) else "present"


def surface():
    found = {}
    for path in ("nixl", "nixl_cu13", "nixl._api", "nixl._bindings", "nixl._utils", "nixl.logging"):
        for name, value in vars(importlib.import_module(path)).items():
            if name.startswith("_") or name in STRAYS or isinstance(value, types.ModuleType):
                continue
            found[f"{path}.{name}"] = describe(name, value)
            if (
                isinstance(value, type)
                and name.startswith("nixl")
                and value is not int
                and path != "nixl"
            ):
                for member in {*dir(value), *getattr(value, "__members__", ())}:
                    if (
                        not member.startswith("_")
                        and member not in ("name", "value")
                        and not hasattr(Exception, member)
                    ):
                        attribute = getattr(value, member)
                        plain = callable(attribute) or (
                            hasattr(attribute, "value") and "Config" not in name
                        )
                        found[f"{path}.{name}.{member}"] = (
                            describe(member, attribute) if plain else "present"
                        )
    for made in (nixl.nixl_agent_config(), nixl.nixl_agent("probe")):
        found[f"{type(made).__name__}()"] = parameters(type(made).__init__)
        found.update(
            {
                f"{type(made).__name__}().{name}": describe(name, value)
                for name, value in vars(made).items()
                if name[0] != "_"
            }
        )
    return found


SCRIPT = """
[getattr(B.nixlAgentConfig(True, True, 9, B.NIXL_THREAD_SYNC_RW, 1, 2, 3, True), key) for key in CONFIG]
[getattr(B.nixlAgentConfig(), key) for key in CONFIG]
(str(B.DRAM_SEG), bool(B.DRAM_SEG), B.DRAM_SEG == 0, int(B.NIXL_ERR_BACKEND), B.nixl_mem_t(4))
B.nixlXferTelemetry().totalBytes
nixl.nixl_agent_config(sync_mode=1)
nixl.nixl_agent("")
a = nixl.nixl_agent("a", nixl.nixl_agent_config(capture_telemetry=True, backends=["UCX", "NONE"]))
b = nixl.nixl_agent("b", nixl.nixl_agent_config(sync_mode=nixl.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW))
bare = nixl.nixl_agent("bare", nixl.nixl_agent_config(backends=[]))
(list(a.backends), "UCX" in a.get_plugin_list(), a.get_backend_mem_types("UCX")[0], a.nixl_mems)
(a.get_plugin_mem_types("UCX")[0], a.get_plugin_params("UCX")["num_workers"], a.nixl_ops)
(a.get_plugin_params("NONE"), a.get_plugin_mem_types("NONE"), a.get_backend_params("NONE"))
a.create_backend("UCX")
a.create_backend("NONE")
a.create_backend("UCX", {"key": 1})
a.agent.getPluginParams("NONE")
bare.get_agent_metadata()
bare.get_new_notifs()
bare.register_memory([(x, 8, 0, "")], "DRAM")
a.get_xfer_descs([(1, 2, 3), (4, 5, 6)], "cuda")
a.get_xfer_descs([(1, 2, 3)])
a.get_xfer_descs([(1, 2, 3, 4)], "DRAM")
a.get_xfer_descs([(1, 2, 3), (4, 5)], "DRAM")
a.get_xfer_descs([(1, 2, 3), [4, 5, 6]], "DRAM")
a.get_xfer_descs([[1, 2, 3]], "DRAM")
a.get_xfer_descs([(np.int64(1), np.uint32(2), 3)], "DRAM")
a.get_xfer_descs([], "DRAM")
a.get_xfer_descs([(1, 2, 3)], "TAPE")
a.get_xfer_descs(np.array([[1, 2, 3], [4, 5, 6]]), "DRAM")
a.get_xfer_descs(np.array([[1, 2, 3]], "int32"), "DRAM")
a.get_xfer_descs(np.array([[1.0, 2, 3]]), "DRAM")
a.get_xfer_descs(np.ones((4, 3), "uint64")[::2], "DRAM")
a.get_xfer_descs(np.ones((4, 2), "uint64"), "DRAM")
a.get_reg_descs(np.array([[1, 2, 3]], "uint64"), "OBJ")
a.get_reg_descs([(1, 2, 3)], "FILE")
a.get_remote_descs([(1, 2, 3, "b")], "VRAM")
a.get_remote_descs([(1, 2, 3)], "VRAM")
reg = a.get_reg_descs([(1, 2, 3, "é"), (4, 5, 6, b"\\0")], "BLOCK")
(reg, reg.trim(), a.get_xfer_descs(reg), a.get_reg_descs(reg.trim()), reg == reg.trim())
(reg == a.deserialize_descs(a.get_serialized_descs(reg)), reg.index((4, 5, 6, b"\\0")))
reg.index((9, 9, 9, ""))
reg.remDesc(2)
reg[0] = (7, 8, 9, "new")
(reg.append((1, 1, 1, "")), reg.addDesc((2, 2, 2, "x")), reg.remDesc(1), reg)
(reg.clear(), reg.isEmpty(), bool(reg), B.nixlXferDList(B.DRAM_SEG, 2).descCount(), B.nixlRegDList(type=B.DRAM_SEG, init_size=1).descCount())
len(reg)
hash(reg)
ours = a.register_memory([(x, 4096, 0, "note")], "DRAM", backends=["UCX"])
theirs = b.register_memory(np.array([[y, 4096, 0]], "uint64"), "cpu")
a.register_memory([(x, 8, 0, "")], "DRAM", backends=["NONE"])
a.register_memory([(x, 8, 0)], "DRAM")
a.register_memory([(0, 8, 3, "")], "BLOCK")
a.deregister_memory(a.get_reg_descs([(x, 8, 0, "")], "DRAM"))
a.query_memory([(x, 8, 0, "")], "UCX", "DRAM")
a.query_memory([(x, 8, 0, "")], "POSIX", "DRAM")
a.check_remote_metadata("b")
a.make_connection("b")
a.send_notif("b", b"early")
a.add_remote_agent(b"nonsense")
a.add_remote_agent(a.get_agent_metadata())
a.add_remote_agent(b.get_partial_agent_metadata(B.nixlRegDList(B.DRAM_SEG), True))
a.check_remote_metadata("b", theirs.trim())
a.add_remote_agent(b.get_partial_agent_metadata(theirs, backends=["UCX"]))
(a.check_remote_metadata(b"b", theirs.trim()), a.make_connection("b", ["UCX"]))
b.get_partial_agent_metadata(b.get_reg_descs([(y, 8, 0, "")], "DRAM"))
a.add_remote_agent(b.get_agent_metadata())
a.send_local_metadata()
a.send_partial_agent_metadata(ours)
a.fetch_remote_metadata("b")
a.invalidate_local_metadata()
a.initialize_xfer("MOVE", ours.trim(), theirs.trim(), "b")
a.initialize_xfer("READ", ours, theirs, "b")
a.initialize_xfer("READ", ours.trim(), theirs.trim(), "nobody")
a.initialize_xfer("READ", ours.trim(), a.get_xfer_descs([(y, 8, 0)], "DRAM"), "b")
a.initialize_xfer("READ", ours.trim(), a.get_xfer_descs([(y + 1, 4096, 0)], "DRAM"), "b")
whole = a.initialize_xfer("READ", ours.trim(), theirs.trim(), b"b", b"first", backends=["UCX"])
a.check_xfer_state(whole)
a.get_xfer_telemetry(whole)
(finish(a, whole), bytes(X[:9]), notified(b), a.query_xfer_backend(whole), a.agent.estimateXferCost(whole._handle)[2])
(finish(a, whole, b"second\\0"), notified(b), finish(a, whole), notified(b))
(a.get_xfer_telemetry(whole).totalBytes, a.get_xfer_telemetry(whole).descCount)
local = a.prep_xfer_dlist("NIXL_INIT_AGENT", np.array([[x, 10, 0, 10, 5], [x + 100, 10, 0, 20, 3]], "uint64"), "DRAM")
remote = a.prep_xfer_dlist("b", [(y + 1000 + 10 * i, 10, 0) for i in range(8)], "DRAM")
a.prep_xfer_dlist("b", np.array([[y, 10, 0, 10, 5]], "uint64"))
a.prep_xfer_dlist("b", np.array([[y, 10, 0, 1000, 6]], "uint64"), "DRAM")
a.prep_xfer_dlist("b", B.nixlXferDList(B.DRAM_SEG))
a.prep_xfer_dlist("nobody", theirs.trim())
a.agent.releasedDlistH(a.agent.prepXferDlist(ours.trim()))
a.agent.releasedDlistH(a.agent.prepXferDlist(agent_name="b", descs=theirs.trim(), backend=[a.backends["UCX"]]))
a.make_prepped_xfer("WRITE", local, [8], remote, [0])
a.make_prepped_xfer("WRITE", local, [-1], remote, [0])
a.make_prepped_xfer("WRITE", local, [0, 1], remote, [0])
a.make_prepped_xfer("WRITE", local, [], remote, [])
a.make_prepped_xfer("WRITE", remote, [0], local, [0])
a.make_prepped_xfer("WRITE", local, np.zeros((1, 1), "int32"), remote, [0])
some = a.make_prepped_xfer("WRITE", local, np.array([0, 1, 2, 7]), remote, (4, 5, 6, 0), notif_msg=b"tag:1")
(finish(a, some), bytes(Y[990:1090]), a.get_xfer_telemetry(some).descCount)
(wait(lambda: b.update_notifs()), b.check_remote_xfer_done("a", b":1"))
(b.check_remote_xfer_done("a", b":1", tag_is_prefix=False), b.notifs)
apart = a.make_prepped_xfer("READ", local, [0, 1], remote, [0, 1], skip_desc_merge=True)
(finish(a, apart), a.get_xfer_telemetry(apart).descCount)
(finish(a, a.make_prepped_xfer("READ", local, np.concatenate([[], [3]]), remote, [4])), bytes(X[28:42]))
nothing = a.register_memory([(0, 0, 0, ""), (x + 4000, 50, 0, "")], "DRAM")
void = b.register_memory([(0, 0, 0, "")], "DRAM")
a.add_remote_agent(b.get_partial_agent_metadata(void, True))
(finish(a, a.initialize_xfer("READ", nothing.trim(), a.get_xfer_descs([(0, 0, 0), (y + 7, 50, 0)], "DRAM"), "b")), bytes(X[4000:4050]))
(finish(a, a.initialize_xfer("WRITE", void.trim(), void.trim(), "b", b"void")), notified(b))
(a.deregister_memory(nothing), b.deregister_memory(void))
(a.send_notif("b", b""), notified(b), a.send_notif(b"b", "text"), notified(b), b.get_new_notifs(["UCX"]))
(a.send_notif("a", b"self"), notified(a))
back = b.initialize_xfer("WRITE", theirs.trim(), theirs.trim(), "b")
b.get_xfer_telemetry(back)
(a.release_xfer_handle(some), a.release_xfer_handle(some), a.release_dlist_handle(remote), remote.release())
(a.remove_remote_agent("b"), a.remove_remote_agent("b"), a.check_remote_metadata("b"))
(a.agent.invalidateRemoteMD("b"), a.agent.invalidateRemoteMD("a"), a.agent.checkRemoteMD("b", ours.trim()))
a.transfer(whole)
a.estimate_xfer_cost(whole)
a.deregister_memory(a.get_reg_descs([(x, 4096, 0, "")], "DRAM"))
a.deregister_memory(ours)
p = nixl._utils.malloc_passthru(64)
(p % 4096, nixl._utils.ba_buf(p, 64), nixl._utils.verify_transfer(p, p, 64), nixl._utils.free_passthru(p))
importlib.import_module("nixl.logging").get_logger("_mine").name
"""
CONFIG = "useProgThread useListenThread listenPort syncMode pthrDelay lthrDelay captureTelemetry"


def wait(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()) and time.monotonic() < deadline:
        pass
    return value


def finish(agent, handle, *notification):
    agent.transfer(handle, *notification)
    return wait(lambda: agent.check_xfer_state(handle) == "DONE")


def plain(value):
    if isinstance(value, tuple | list):
        return [plain(one) for one in value]
    if isinstance(value, dict):
        return {key: plain(one) for key, one in value.items()}
    if hasattr(value, "descCount"):
        return (
            type(value).__name__,
            value.getType().name,
            [value[i] for i in range(value.descCount())],
        )
    return value.name if hasattr(value, "value") else repr(value)


def run_script():
    memory = {"X": np.zeros(4096, "uint8"), "Y": np.arange(4096).astype("uint8")}
    scope = {**globals(), **memory, "x": memory["X"].ctypes.data, "y": memory["Y"].ctypes.data}
    scope.update(
        CONFIG=[*CONFIG.split(), "etcdWatchTimeout"],
        notified=lambda agent: wait(agent.get_new_notifs),
    )
    results = []
    for line in SCRIPT.strip().splitlines():
        try:
            result = plain(exec(line, scope) if re.match(r"\S+ = ", line) else eval(line, scope))
        except Exception as error:
            result = type(error).__name__, re.findall(r"^NIXL_ERR_\w+", str(error))
        results.append((line, result))
    return results
