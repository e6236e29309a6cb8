"""NIXL's C API through ctypes, with the signatures taken from Towline's headers."""

import ctypes
import re
from pathlib import Path

INCLUDE = Path(__file__).parents[2] / "include"
SCALARS = {"bool": ctypes.c_bool, "int": ctypes.c_int, "uint16_t": ctypes.c_uint16}
SCALARS |= dict.fromkeys(["size_t", "uint64_t", "uintptr_t"], ctypes.c_uint64)
SCALARS |= dict.fromkeys(["nixl_capi_mem_type_t", "nixl_capi_xfer_op_t"], ctypes.c_int)


def declarations(*headers):
    """Each function's parameters, as (type, name)."""
    text = "".join(Path(header).read_text() for header in headers)
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    found = {}
    for name, parameters in re.findall(r"\bnixl_capi_(\w+)\(([^)]*)\);", text):
        words = [re.findall(r"\w+|\*", one) for one in parameters.split(",")]
        found[name] = [(" ".join(one[:-1]), one[-1]) for one in words if len(one) > 1]
    return found


CURRENT = declarations(INCLUDE / "nixl_capi_common.h", INCLUDE / "nixl_capi.h")
OLD = declarations(INCLUDE / "nixl_capi_common.h", INCLUDE / "nixl_capi_v05.h")


class Api:
    """Functions without their prefix."""

    def __init__(self, path, functions=CURRENT):
        self.library = ctypes.CDLL(str(path))
        for name, parameters in functions.items():
            function = getattr(self.library, f"nixl_capi_{name}")
            function.argtypes = [SCALARS.get(kind, ctypes.c_void_p) for kind, _ in parameters]
            setattr(self, name, function)

    def out(self, name, *args):
        """Calls with a fresh word for each `...`, and returns the status and those words."""
        words = [ctypes.c_uint64() for arg in args if arg is ...]
        pointers = iter(map(ctypes.addressof, words))
        status = getattr(self, name)(*(next(pointers) if arg is ... else arg for arg in args))
        return status, *(word.value for word in words)

    def get(self, name, *args):
        status, *words = self.out(name, *args)
        assert status == 0, (name, status)
        return words[0] if len(words) == 1 else words
