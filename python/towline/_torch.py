"""What is particular to torch: tensors whose bytes are not their values, and storage that can be
freed while a tensor still refers to it."""

import contextlib
import ctypes
import functools
import operator
import os
import sys
import threading
from typing import Any, NoReturn

from towline.errors import InvalidError

# Each of these moves a storage's bytes to its kind of shared memory, and frees the old ones.
_TO_FD, _TO_FILE = _MOVERS = ("_share_fd_cpu_", "_share_filename_cpu_")

lock = threading.RLock()  # a collection may drop one hold while another is being taken
_holds: dict[int, int] = {}  # how many there are, by the id of the storage


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def flaw_of(tensor: Any, *, any_strides: bool = False) -> str | None:
    """Why the tensor's values are not the bytes at its data_ptr(), as the end of a sentence."""
    if tensor.is_nested or tensor.layout != sys.modules["torch"].strided:
        return "is not dense; use to_dense(), or its parts"
    if tensor.is_quantized:
        return "is quantized, and its scale is not in its bytes; use int_repr()"
    if tensor.is_conj() or tensor.is_neg():
        return "is a lazy conjugate or negation; use resolve_conj().resolve_neg()"
    if not any_strides and not tensor.is_contiguous():
        return "is not contiguous"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"is on {tensor.device}"
    if not tensor.numel():
        return None
    last = tensor.numel() - 1
    if not tensor.is_contiguous():
        last = sum(map(operator.mul, tensor.shape, tensor.stride())) - sum(tensor.stride())
    end = (tensor.storage_offset() + last + 1) * tensor.element_size()
    with contextlib.suppress(RuntimeError):  # that of a wrapper, such as a DTensor
        storage = tensor.untyped_storage()
        if storage.data_ptr() and storage.nbytes() >= end:
            return None
    return "has no memory of its own: its storage was freed, or it wraps other tensors"


def check_tensor(tensor: Any) -> None:
    """Raises unless the tensor's values are exactly the bytes that start at its data_ptr()."""
    if flaw := flaw_of(tensor):
        raise InvalidError(f"the tensor {flaw}")


@functools.cache
def _flag_offset() -> int:
    """Where a storage's C++ object keeps `resizable`, which torch lets Python read but not set.

    It follows the size and one other flag. Two storages of a known size confirm that.
    """
    torch, size = sys.modules["torch"], 0x1357
    samples = (
        torch.frombuffer(bytearray(size), dtype=torch.uint8).untyped_storage(),
        torch.UntypedStorage(size, device="cpu"),
    )
    fixed, resizable = (ctypes.string_at(storage._cdata, 80) for storage in samples)
    start = size.to_bytes(8, "little") + b"\0"
    offset = fixed.find(start + b"\0")
    if offset < 0 or resizable.find(start + b"\1") != offset:
        raise InvalidError(
            f"Towline cannot keep a storage of torch {torch.__version__} from being resized; "
            "register the tensor's numpy(), or its address"
        )
    return offset + len(start)


def _movers_of(storage: Any) -> tuple[str, ...]:
    """The one whose kind of memory the storage is in already only names it for another process."""
    if storage.device.type != "cpu":  # a GPU's memory is shared where it is
        return ()
    if not storage.is_shared():
        return _MOVERS
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return (_TO_FD,)
    return (_TO_FILE,)


def _refuse_to_move(*_: object) -> NoReturn:
    raise RuntimeError("this storage cannot move to shared memory while Towline uses it")


class Hold:
    """While one exists, torch refuses to resize or move the storage, so its bytes stay put."""

    __slots__ = ("_storage",)

    def __init__(self, storage: Any) -> None:
        refusals = dict.fromkeys(_movers_of(storage), _refuse_to_move)
        with lock:
            if id(storage) not in _holds and storage.resizable():
                self._set_resizable(storage, False)
                storage._towline_resizable = True
            _holds[id(storage)] = _holds.get(id(storage), 0) + 1
            vars(storage).update(refusals)
            self._storage = storage

    def is_all_that_is_left(self) -> bool:
        """Whether nothing but holds refers to the bytes, in C++ or in Python. Needs the lock.

        Only a storage that was resizable is sure to own its bytes. Another may wrap an array's.
        """
        if "_towline_resizable" not in vars(self._storage):
            return False
        users: int = sys.modules["torch"]._C._storage_Use_Count(self._storage._cdata)
        return users == 1 and sys.getrefcount(self._storage) - 1 == _holds[id(self._storage)]

    @staticmethod
    def _set_resizable(storage: Any, resizable: bool) -> None:
        ctypes.c_bool.from_address(storage._cdata + _flag_offset()).value = resizable

    def __del__(self) -> None:
        storage = getattr(self, "_storage", None)
        if storage is None or sys.is_finalizing():
            return
        with lock:
            _holds[id(storage)] -= 1
            if _holds[id(storage)]:
                return
            del _holds[id(storage)]
            for name in _MOVERS:
                vars(storage).pop(name, None)
            if vars(storage).pop("_towline_resizable", False):
                self._set_resizable(storage, True)


def _forget_lock() -> None:
    global lock
    lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)
