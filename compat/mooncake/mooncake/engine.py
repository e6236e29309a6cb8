"""Mooncake's transfer engine, on Towline. docs/mooncake.md lists where it differs.

As in Mooncake, addresses are integers, a target is "host:port", and a failure is a return value.
"""

import enum
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from towline import _core

Text = str | bytes
Numbers = Sequence[int]

SUPPORT_CUDA = SUPPORT_EFA = SUPPORT_MNNVL = SUPPORT_INTRA_NVLINK = True
SUPPORT_HIP = SUPPORT_MUSA = False

_FAILED = -1


class TransferOpcode(enum.Enum):
    Read = 0
    Write = 1

    def __int__(self) -> int:
        return self.value


_Opcode = TransferOpcode  # for annotations inside the class that has an attribute of that name
Read, Write = TransferOpcode.Read, TransferOpcode.Write


def _writes(opcode: TransferOpcode) -> bool:
    if not isinstance(opcode, TransferOpcode):
        raise TypeError(f"{opcode!r} is not a TransferOpcode")
    return opcode is Write


class TransferNotify:
    """A message that the target gets after a transfer's bytes are in place."""

    def __init__(self, name: Text = "", msg: Text = "") -> None:
        self.name, self.msg = name, msg


def _pack(notify: TransferNotify | None) -> bytes | None:
    """The name's length in four bytes, the name and the message."""
    if notify is None:
        return None
    name, message = (
        text.encode(errors="surrogateescape") if isinstance(text, str) else text
        for text in (notify.name, notify.msg)
    )
    return len(name).to_bytes(4, "little") + name + message


def _unpack(data: bytes) -> TransferNotify:
    end = 4 + int.from_bytes(data[:4], "little")
    return TransferNotify(
        *(text.decode(errors="surrogateescape") for text in (data[4:end], data[end:]))
    )


class TransferEngine:
    """Any number of threads may share an engine. `transport_hint` and `location` have no effect."""

    TransferOpcode = TransferOpcode

    def __init__(self) -> None:
        self._handle: _core.Handle | None = None
        self._port = self._process = 0

    def _call(self, function: Any, failure: Any, *args: object) -> Any:
        if self._process != os.getpid():  # a fork may have caught one of the engine's locks held
            _core.mc_log("has not been initialized in this process")
            return failure
        return function(self._handle, *args)

    def initialize(
        self, local_hostname: Text, metadata_server: Text, protocol: Text, device_name: Text | None
    ) -> int:
        """Starts the engine, in place of any earlier one. `metadata_server` is "P2PHANDSHAKE"."""
        opened = _core.mc_open(local_hostname, metadata_server, protocol, device_name)
        if opened is None:
            return _FAILED
        self._handle, self._port = opened
        self._process = os.getpid()
        return 0

    def initialize_ext(
        self,
        local_hostname: Text,
        metadata_server: Text,
        protocol: Text,
        device_name: Text | None,
        metadata_type: Text,
    ) -> int:
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    def get_rpc_port(self) -> int:
        """The port by which others name this engine."""
        return self._port

    def register_memory(self, buffer_addr: int, capacity: int, location: Text = "*") -> int:
        return self.batch_register_memory((buffer_addr,), (capacity,))

    def batch_register_memory(
        self, buffer_addresses: Numbers, capacities: Numbers, location: Text = "*"
    ) -> int:
        """All or none. -7 if a region overlaps another, and -1 if one is empty or not mapped."""
        return int(self._call(_core.mc_register, _FAILED, buffer_addresses, capacities))

    def unregister_memory(self, buffer_addr: int) -> int:
        return self.batch_unregister_memory((buffer_addr,))

    def batch_unregister_memory(self, buffer_addresses: Numbers) -> int:
        """-3, and nothing changes, if no region starts at one of the addresses."""
        return int(self._call(_core.mc_unregister, _FAILED, buffer_addresses))

    def allocate_managed_buffer(self, length: int) -> int:
        """The address of zeroed host memory that is registered already, or 0."""
        return int(self._call(_core.mc_allocate, 0, length))

    def free_managed_buffer(self, buffer_addr: int, length: int) -> int:
        return int(self._call(_core.mc_free, _FAILED, buffer_addr))

    def write_bytes_to_buffer(self, buffer: int, data: Text, length: int) -> int:
        return int(self._call(_core.mc_write_bytes, _FAILED, buffer, data, length))

    def read_bytes_from_buffer(self, buffer: int, length: int) -> bytes:
        """Raises ValueError unless the range is registered host memory."""
        data: bytes | None = self._call(_core.mc_read_bytes, None, buffer, length)
        if data is None:
            raise ValueError("the engine has not been initialized in this process")
        return data

    def batch_transfer_sync(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        opcode: _Opcode,
        notify: TransferNotify | None = None,
        transport_hint: Text = "",
    ) -> int:
        """0 once every byte is in place and the notification is delivered, or else -1."""
        ranges = buffers, peer_buffer_addresses, lengths
        order = target_hostname, _writes(opcode), *ranges, _pack(notify), None
        return int(self._call(_core.mc_transfer, _FAILED, *order))

    def batch_transfer_async(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        opcode: _Opcode,
        transport_hint: Text = "",
    ) -> int:
        """The number by which to ask for the batch's status, or 0 if it cannot start."""
        ranges = buffers, peer_buffer_addresses, lengths
        order = target_hostname, _writes(opcode), *ranges, None, None
        return int(self._call(_core.mc_start, 0, *order))

    def transfer_check_status(self, batch_id: int) -> int:
        """1 if the batch is done, -1 if it has failed, and 0 while it runs. Asking again after 1 or
        -1 gives -1."""
        return int(self._call(_core.mc_collect, _FAILED, batch_id, False))

    def get_batch_transfer_status(self, batch_ids: Numbers) -> int:
        """Waits until all the batches have ended. 0 if all are done, or else -1."""
        ends = [self._call(_core.mc_collect, _FAILED, one, True) for one in set(batch_ids)]
        return _FAILED if _FAILED in ends else 0

    def transfer_sync(
        self,
        target_hostname: Text,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        opcode: _Opcode,
        notify: TransferNotify | None = None,
        transport_hint: Text = "",
    ) -> int:
        ranges = (buffer,), (peer_buffer_address,), (length,)
        return self.batch_transfer_sync(target_hostname, *ranges, opcode, notify)

    def transfer_submit_write(
        self,
        target_hostname: Text,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: Text = "",
    ) -> int:
        ranges = (buffer,), (peer_buffer_address,), (length,)
        return self.batch_transfer_async(target_hostname, *ranges, Write)

    def transfer_sync_read(
        self,
        target_hostname: Text,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: Text = "",
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, Read)

    def transfer_sync_write(
        self,
        target_hostname: Text,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: Text = "",
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, Write)

    def batch_transfer_sync_read(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        transport_hint: Text = "",
    ) -> int:
        return self.batch_transfer_sync(
            target_hostname, buffers, peer_buffer_addresses, lengths, Read
        )

    def batch_transfer_sync_write(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        transport_hint: Text = "",
    ) -> int:
        return self.batch_transfer_sync(
            target_hostname, buffers, peer_buffer_addresses, lengths, Write
        )

    def batch_transfer_async_read(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        transport_hint: Text = "",
    ) -> int:
        return self.batch_transfer_async(
            target_hostname, buffers, peer_buffer_addresses, lengths, Read
        )

    def batch_transfer_async_write(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        transport_hint: Text = "",
    ) -> int:
        return self.batch_transfer_async(
            target_hostname, buffers, peer_buffer_addresses, lengths, Write
        )

    def transfer_read_on_cuda(
        self,
        target_hostname: Text,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        stream_ptr: int = 0,
        transport_hint: Text = "",
    ) -> None:
        ranges = (buffer,), (peer_buffer_address,), (length,)
        self._after_stream(target_hostname, False, ranges, stream_ptr)

    def transfer_write_on_cuda(
        self,
        target_hostname: Text,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        stream_ptr: int = 0,
        transport_hint: Text = "",
    ) -> None:
        ranges = (buffer,), (peer_buffer_address,), (length,)
        self._after_stream(target_hostname, True, ranges, stream_ptr)

    def batch_transfer_read_on_cuda(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        stream_ptr: int = 0,
        transport_hint: Text = "",
    ) -> None:
        ranges = buffers, peer_buffer_addresses, lengths
        self._after_stream(target_hostname, False, ranges, stream_ptr)

    def batch_transfer_write_on_cuda(
        self,
        target_hostname: Text,
        buffers: Numbers,
        peer_buffer_addresses: Numbers,
        lengths: Numbers,
        stream_ptr: int = 0,
        transport_hint: Text = "",
    ) -> None:
        ranges = buffers, peer_buffer_addresses, lengths
        self._after_stream(target_hostname, True, ranges, stream_ptr)

    def _after_stream(
        self, target: Text, writes: bool, ranges: Sequence[Numbers], stream: int
    ) -> None:
        """Starts after the work that is on the stream. The caller waits, in place of the stream."""
        if self._call(_core.mc_transfer, _FAILED, target, writes, *ranges, None, stream) != 0:
            raise RuntimeError("the transfer has failed; Towline's log has the cause")

    def get_notifies(self) -> list[TransferNotify]:
        return [_unpack(data) for _, data in self._call(_core.mc_notifications, [])]

    def send_probe(self, peer_server_name: Text) -> int:
        """0 if an engine answers there now. Otherwise -101 for a bad name, or -102."""
        return int(self._call(_core.mc_probe, (_FAILED, 0), peer_server_name)[0])

    def get_first_buffer_address(self, segment_name: Text) -> int:
        """The start of the target's oldest region, or 0."""
        return int(self._call(_core.mc_probe, (_FAILED, 0), segment_name)[1])

    def warmup_efa_segment(self, segment_name: Text) -> int:
        """Fetches the target's metadata ahead of the first transfer."""
        return _FAILED if self.send_probe(segment_name) else 0

    def get_local_topology(self, device_name: Text | None = None) -> str:
        """Mooncake's table of NICs, with none in it, since Towline chooses them itself."""
        return json.dumps({"cpu:0": [[], []]})

    def get_engine(self) -> None:
        """Mooncake's store takes None to mean that it must start an engine of its own."""
        _core.mc_log("has no engine of Mooncake's to share, so a store will start its own")

    def get_engine_ptr(self) -> int:
        raise NotImplementedError(
            "Towline has no C++ engine of Mooncake's to point to: set TOW_MOONCAKE=mooncake"
        )


@functools.cache
def _original() -> ModuleType | None:
    """Mooncake's own module, under another name, if it is installed."""
    here = os.path.dirname(__file__)
    folders = [folder for folder in sys.modules["mooncake"].__path__ if folder != here]
    spec = importlib.machinery.PathFinder.find_spec("mooncake._original.engine", folders)
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def __getattr__(name: str) -> Any:
    """The module's other classes, such as SharedSegment and RpcInterface, stay Mooncake's own."""
    original = None if name.startswith("_") else _original()
    if original is None:
        raise AttributeError(f"Towline's mooncake.engine has no {name!r}")
    return getattr(original, name)
