"""NIXL's high-level API. Every call goes through `agent.agent`, which some callers replace."""

import enum as _enum
import os as _os
import pickle as _pickle
from typing import Any as _Any

from nixl import _bindings as nixlBind
from nixl import _descriptors, _lists
from nixl.logging import get_logger

logger = get_logger("api")

DEFAULT_COMM_PORT = nixlBind.DEFAULT_COMM_PORT
nixl_backend_handle = int

_STATES = {nixlBind.NIXL_SUCCESS: "DONE", nixlBind.NIXL_IN_PROG: "PROC"}
_new = object.__new__
_THREAD_PARAMETERS = {"UCX": "num_threads", "LIBFABRIC": "num_threads"}


class _Handle:
    __slots__ = ("_agent", "_handle", "_released")

    def __init__(self, agent: _Any, value: int) -> None:
        self._agent, self._handle, self._released = agent, value, False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._handle:#x}, released={self._released})"


class nixl_prepped_dlist_handle(_Handle):
    """A prepared list. Transfers made from it outlive it."""

    __slots__ = ()

    def release(self) -> None:
        if not self._released:
            self._released = True
            self._agent.releasedDlistH(self._handle)

    __del__ = release


class nixl_xfer_handle(_Handle):
    """A transfer. Releasing it cancels it; dropping it lets it finish."""

    __slots__ = ()

    def release(self) -> None:
        if not self._released:
            self._released = True
            self._agent.releaseXferReq(self._handle)

    def __del__(self) -> None:
        if not self._released:
            getattr(self._agent, "_abandon", self._agent.releaseXferReq)(self._handle)


class nixl_thread_sync_t(_enum.Enum):
    """Every mode is thread-safe."""

    NIXL_THREAD_SYNC_NONE = nixlBind.NIXL_THREAD_SYNC_NONE
    NIXL_THREAD_SYNC_STRICT = nixlBind.NIXL_THREAD_SYNC_STRICT
    NIXL_THREAD_SYNC_RW = nixlBind.NIXL_THREAD_SYNC_RW
    NIXL_THREAD_SYNC_DEFAULT = nixlBind.NIXL_THREAD_SYNC_DEFAULT


class nixl_agent_config:
    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: list[str] = ["UCX"],
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode is a nixl_thread_sync_t or None, not {sync_mode!r}")
        self.enable_pthread, self.enable_listen = enable_prog_thread, enable_listen_thread
        self.port, self.capture_telemetry = listen_port, capture_telemetry
        self.num_threads, self.backends, self.sync_mode = num_threads, list(backends), sync_mode

    def _raw(self) -> nixlBind.nixlAgentConfig:
        raw = nixlBind.nixlAgentConfig(self.enable_pthread, self.enable_listen, self.port)
        raw.captureTelemetry = self.capture_telemetry
        if self.sync_mode:
            raw.syncMode = self.sync_mode.value
        elif self.enable_listen:
            raw.syncMode = nixlBind.NIXL_THREAD_SYNC_STRICT
        return raw


class nixl_agent:
    """Names are str or bytes, and failures raise the exceptions of nixl._bindings."""

    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        config = nixl_conf or nixl_agent_config()
        self.name = agent_name
        self.agent = nixlBind.nixlAgent(agent_name, config._raw())
        self.notifs: dict[str, list[bytes]] = {}
        self.backends: dict[str, int] = {}
        self.backend_mems: dict[str, list[str]] = {}
        self.backend_options: dict[str, dict[str, str]] = {}
        self.plugin_list = self.agent.getAvailPlugins()
        self.plugin_mem_types: dict[str, list[str]] = {}
        self.plugin_b_options: dict[str, dict[str, str]] = {}
        self.nixl_ops = {"READ": nixlBind.NIXL_READ, "WRITE": nixlBind.NIXL_WRITE}
        self.nixl_mems = {
            **dict.fromkeys(("DRAM", "cpu"), nixlBind.DRAM_SEG),
            **dict.fromkeys(("VRAM", "cuda"), nixlBind.VRAM_SEG),
            "BLOCK": nixlBind.BLK_SEG,
            "OBJ": nixlBind.OBJ_SEG,
            "FILE": nixlBind.FILE_SEG,
        }
        # The first backend for memory chooses the routes, and unless asked that is to be UCX.
        every = sorted(self.plugin_list, key=lambda name: name == "LIBFABRIC")
        if not _os.environ.get("AZURE_STORAGE_CONTAINER_NAME"):
            every.remove("AZURE_BLOB")  # it would fail, and take the agent with it
        for name in every if instantiate_all and not nixl_conf else config.backends:
            if name not in self.plugin_list:
                logger.warning("there is no plugin %r, so that backend is not created", name)
            elif config.num_threads > 0 and name in _THREAD_PARAMETERS:
                self.create_backend(name, {_THREAD_PARAMETERS[name]: str(config.num_threads)})
            else:
                self.create_backend(name, {})

    def _handles(self, backends: list[str] | None) -> list[int]:
        return [self.backends[name] for name in backends] if backends else []

    def _describe_plugin(self, name: str) -> None:
        if name in self.plugin_list and name not in self.plugin_b_options:
            self.plugin_b_options[name], self.plugin_mem_types[name] = self.agent.getPluginParams(
                name
            )

    def get_plugin_list(self) -> list[str]:
        return self.plugin_list

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        self._describe_plugin(backend)
        return self.plugin_mem_types.get(backend, [])

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        self._describe_plugin(backend)
        return self.plugin_b_options.get(backend, {})

    def get_backend_mem_types(self, backend: str) -> list[str]:
        return self.backend_mems.get(backend, [])

    def get_backend_params(self, backend: str) -> dict[str, str]:
        return self.backend_options.get(backend, {})

    def create_backend(self, backend: str, initParams: dict[str, str] = {}) -> None:
        handle = self.backends[backend] = self.agent.createBackend(backend, initParams)
        self.backend_options[backend], self.backend_mems[backend] = self.agent.getBackendParams(
            handle
        )

    def get_xfer_descs(self, descs: _Any, mem_type: str | None = None) -> _Any:
        """A nixlXferDList from 3-tuples, an N by 3 array or tensors; None if that cannot be."""
        return _descriptors.make_descriptors(
            nixlBind.nixlXferDList, descs, mem_type, self.nixl_mems
        )

    def get_reg_descs(self, descs: _Any, mem_type: str | None = None) -> _Any:
        """A nixlRegDList from 4-tuples, an N by 3 array or tensors; None if that cannot be."""
        return _descriptors.make_descriptors(nixlBind.nixlRegDList, descs, mem_type, self.nixl_mems)

    def get_remote_descs(self, descs: _Any, mem_type: str | None = None) -> _Any:
        return _descriptors.make_descriptors(
            nixlBind.nixlRemoteDList, descs, mem_type, self.nixl_mems
        )

    def get_serialized_descs(self, descs: _Any) -> bytes:
        return _pickle.dumps(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> _Any:
        """Reads descriptor lists, and plain containers of them. It runs no code from its input."""
        return _lists.unpickle(serialized_descs)

    def register_memory(
        self, reg_list: _Any, mem_type: str | None = None, backends: list[str] = []
    ) -> nixlBind.nixlRegDList:
        descs: nixlBind.nixlRegDList = _descriptors.make_descriptors(
            nixlBind.nixlRegDList, reg_list, mem_type, self.nixl_mems
        )
        self.agent.registerMem(descs, self._handles(backends) if backends else [])
        return descs

    def deregister_memory(
        self, dereg_list: nixlBind.nixlRegDList, backends: list[str] = []
    ) -> None:
        self.agent.deregisterMem(dereg_list, self._handles(backends) if backends else [])

    def query_memory(
        self, reg_list: _Any, backend: str, mem_type: str | None = None
    ) -> list[dict[str, str] | None]:
        if backend not in self.backends:
            raise ValueError(
                f"{backend!r} is not one of the agent's backends, {list(self.backends)}"
            )
        return self.agent.queryMem(self.get_reg_descs(reg_list, mem_type), self.backends[backend])

    def make_connection(self, remote_agent: str, backends: list[str] = []) -> None:
        self.agent.makeConnection(remote_agent, self._handles(backends))

    def prep_xfer_dlist(
        self,
        agent_name: str,
        xfer_list: _Any,
        mem_type: str | None = None,
        backends: list[str] = [],
    ) -> nixl_prepped_dlist_handle:
        """The name is "NIXL_INIT_AGENT" or empty for the local side.

        An N by 5 array adds a stride and a count to each row; indices count the expanded blocks.
        """
        name = nixlBind.NIXL_INIT_AGENT if agent_name == "NIXL_INIT_AGENT" else agent_name
        agent, chosen = self.agent, self._handles(backends) if backends else []
        if type(xfer_list) is nixlBind.nixlXferDList:
            handle = agent.prepXferDlist(name, xfer_list, chosen)
        elif not hasattr(xfer_list, "strides") or xfer_list.shape[1:] != (5,):
            handle = agent.prepXferDlist(name, self.get_xfer_descs(xfer_list, mem_type), chosen)
        elif mem_type is None:
            raise ValueError("strided descriptors need a mem_type")
        else:
            handle = agent.prepXferDlist(name, self.nixl_mems[mem_type], xfer_list, chosen)
        return nixl_prepped_dlist_handle(agent, handle)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: _Any,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: _Any,
        notif_msg: bytes = b"",
        backends: list[str] = [],
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        agent = self.agent
        number = agent.makeXferReq(
            self.nixl_ops[operation],
            local_xfer_side._handle,
            local_indices,
            remote_xfer_side._handle,
            remote_indices,
            notif_msg,
            self._handles(backends) if backends else [],
            skip_desc_merge,
        )
        handle = _new(nixl_xfer_handle)  # __init__ would add a tenth to this call
        handle._agent, handle._handle, handle._released = agent, number, False
        return handle

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlBind.nixlXferDList,
        remote_descs: nixlBind.nixlXferDList,
        remote_agent: str,
        notif_msg: bytes = b"",
        backends: list[str] = [],
    ) -> nixl_xfer_handle:
        return nixl_xfer_handle(
            self.agent,
            self.agent.createXferReq(
                self.nixl_ops[operation],
                local_descs,
                remote_descs,
                remote_agent,
                notif_msg,
                self._handles(backends) if backends else [],
            ),
        )

    def transfer(self, handle: nixl_xfer_handle, notif_msg: bytes = b"") -> str:
        """Posts, and gives "DONE" or "PROC". A `notif_msg` replaces the notification."""
        return _STATES.get(self.agent.postXferReq(handle._handle, notif_msg), "ERR")

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        return _STATES.get(self.agent.getXferStatus(handle._handle), "ERR")

    def estimate_xfer_cost(self, req_handle: nixl_xfer_handle) -> tuple[int, int, str]:
        """Microseconds, their margin, and the method."""
        duration, margin, _ = self.agent.estimateXferCost(req_handle._handle)
        return duration, margin, "ANALYTICAL_BACKEND"

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlBind.nixlXferTelemetry:
        return self.agent.getXferTelemetry(handle._handle)

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        names = {backend: name for name, backend in self.backends.items()}
        return names[self.agent.queryXferBackend(handle._handle)]

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    def prep_mem_view(self, dlist: _Any, *, backends: list[str] | None = None) -> int:
        return self.agent.prepMemView(dlist, self._handles(backends))

    def release_mem_view(self, mvh: int) -> None:
        self.agent.releaseMemView(mvh)

    def send_notif(
        self, remote_agent_name: str, notif_msg: bytes, backend: str | None = None
    ) -> None:
        self.agent.genNotif(
            remote_agent_name, notif_msg, [self.backends[backend]] if backend else []
        )

    def get_new_notifs(self, backends: list[str] = []) -> dict[str, list[bytes]]:
        return self.agent.getNotifs({}, self._handles(backends) if backends else [])

    def update_notifs(self, backends: list[str] = []) -> dict[str, list[bytes]]:
        """Adds the new notifications to `notifs`, and returns that."""
        for sender, messages in self.get_new_notifs(backends).items():
            self.notifs.setdefault(sender, []).extend(messages)
        return self.notifs

    def check_remote_xfer_done(
        self,
        remote_agent_name: str,
        lookup_tag: bytes,
        backends: list[str] = [],
        tag_is_prefix: bool = True,
    ) -> bool:
        """Takes the first notification from that agent that starts with, or holds, the tag."""
        sender = (
            remote_agent_name.decode()
            if isinstance(remote_agent_name, bytes)
            else remote_agent_name
        )
        messages = self.update_notifs(backends).get(sender, [])
        for message in messages:
            if message.startswith(lookup_tag) if tag_is_prefix else lookup_tag in message:
                messages.remove(message)
                return True
        return False

    def get_agent_metadata(self) -> bytes:
        return self.agent.getLocalMD()

    def get_partial_agent_metadata(
        self, descs: nixlBind.nixlRegDList, inc_conn_info: bool = False, backends: list[str] = []
    ) -> bytes:
        return self.agent.getLocalPartialMD(descs, inc_conn_info, self._handles(backends))

    def add_remote_agent(self, metadata: bytes) -> bytes:
        return self.agent.loadRemoteMD(metadata)

    def remove_remote_agent(self, agent: str) -> None:
        self.agent.invalidateRemoteMD(agent)

    def check_remote_metadata(
        self, agent: str, descs: nixlBind.nixlXferDList | None = None
    ) -> bool:
        wanted = descs or nixlBind.nixlXferDList(nixlBind.DRAM_SEG)
        return self.agent.checkRemoteMD(agent, wanted) == nixlBind.NIXL_SUCCESS

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        """This and the next three use the listener at `ip_addr`, or else etcd or a TCPStore.

        They do not wait.
        """
        self.agent.sendLocalMD(ip_addr, port)

    def send_partial_agent_metadata(
        self,
        descs: nixlBind.nixlRegDList,
        inc_conn_info: bool = False,
        backends: list[str] = [],
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        self.agent.sendLocalPartialMD(
            descs, inc_conn_info, self._handles(backends), ip_addr, port, label
        )

    def fetch_remote_metadata(
        self, remote_agent: str, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        self.agent.fetchRemoteMD(remote_agent, ip_addr, port, label)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self.agent.invalidateLocalMD(ip_addr, port)
