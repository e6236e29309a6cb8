"""Finding the torch modules that hold a tensor, and noticing when they are given another."""

import ctypes
import functools
import gc
import inspect
import itertools
import operator
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from towline._dtensor import local_of
from towline._torch import is_tensor


class Member(NamedTuple):
    """A parameter or a buffer. Of a DTensor, `tensor` is the local part."""

    module: Any
    attribute: str
    tensor: Any


def _modules_among(objects: list[Any]) -> list[Any]:
    module = sys.modules["torch"].nn.Module
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, module)}
    return [one for one in objects if type(one) in kinds]


def _callers_locals() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        variables = frame.f_locals
        yield from list(variables.values())
        is_copy = frame.f_code.co_flags & inspect.CO_OPTIMIZED and isinstance(variables, dict)
        if is_copy and sys.getrefcount(variables) <= 3:  # the frame's, ours and the argument
            variables.clear()  # or it would keep what the function lets go


def _reachable_from(layer: list[Any]) -> list[Any]:
    seen: dict[int, Any] = {}
    while new := {id(one): one for one in filter(gc.is_tracked, layer) if id(one) not in seen}:
        seen.update(new)
        layer = gc.get_referents(*new.values())
    return list(seen.values())


class _Heap:
    """gc.get_objects() leaves out what gc.freeze() has frozen, as vLLM does with its model. So
    after each freeze all references are followed once."""

    def __init__(self) -> None:
        self._frozen: list[weakref.ref[Any]] = []
        self._marker: object = None  # as old as any module that is not among those

    def modules(self) -> list[Any]:
        objects, marker = gc.get_objects(), self._marker or sys.modules["torch"].nn.Module
        if not any(map(operator.is_, objects, itertools.repeat(marker))):
            self._marker = [None]
            reachable = _reachable_from([sys.modules, *_callers_locals(), *objects])
            self._frozen = list(map(weakref.ref, _modules_among(reachable)))
        found = _modules_among(objects + [reference() for reference in self._frozen])
        return list({id(module): module for module in found}.values())


_heap = _Heap()


def members_in(storages: set[int]) -> dict[int, list[Member]]:
    """The members of all modules that are in these storages, by storage."""
    torch = sys.modules["torch"]
    found: dict[int, list[Member]] = defaultdict(list)
    for module in _heap.modules():
        fields = vars(module)
        for attribute, held in (
            *fields.get("_parameters", {}).items(),
            *fields.get("_buffers", {}).items(),
        ):
            tensor = local_of(held)
            if tensor is None or torch.nn.parameter.is_lazy(tensor):
                continue
            if torch._C._has_storage(tensor) and tensor.untyped_storage()._cdata in storages:
                found[tensor.untyped_storage()._cdata].append(Member(module, attribute, tensor))
    return found


class Binding:
    """While it lives, `word` has the address of the C++ tensor that a module's attribute is."""

    def __init__(self, module: Any) -> None:
        self.module = weakref.ref(module)
        self.word = ctypes.c_uint64()


_bindings: weakref.WeakValueDictionary[tuple[int, str], Binding] = weakref.WeakValueDictionary()


def _find_binding(module: Any, attribute: str) -> Binding | None:
    binding = _bindings.get((id(module), attribute))
    return binding if binding and binding.module() is module else None


@functools.cache
def _hook_into_torch() -> None:
    torch = sys.modules["torch"]

    def rebound(module: Any, attribute: str, tensor: Any) -> None:
        if not torch.compiler.is_compiling() and (binding := _find_binding(module, attribute)):
            binding.word.value = local_of(tensor)._cdata if is_tensor(tensor) else 0

    torch.nn.modules.module.register_module_parameter_registration_hook(rebound)
    torch.nn.modules.module.register_module_buffer_registration_hook(rebound)


def binding_of(member: Member) -> Binding:
    _hook_into_torch()
    binding = _find_binding(member.module, member.attribute) or Binding(member.module)
    _bindings[id(member.module), member.attribute] = binding
    binding.word.value = member.tensor._cdata
    return binding
