"""usage: check_header.py WRAPPER_H

Compares each function's parameter types in nixl_capi.h with those in the crate's header.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "nixl"))
from capi_binding import CURRENT, declarations


def types(functions):
    return {name: [kind for kind, _ in parameters] for name, parameters in functions.items()}


ours, theirs = types(CURRENT), types(declarations(sys.argv[1]))
different = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
print(f"{len(theirs)} functions in the crate's header; different in ours: {different}")
sys.exit(bool(different))
