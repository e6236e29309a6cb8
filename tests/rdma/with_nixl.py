"""usage: with_nixl.py NIXL_PYTHON

Inside the guest: Towline's wheel and NVIDIA's read and write each other's memory.
"""

import sys

from other_process import Other
from test_with_nixl import SIDE, SIZE, start

# The rdma-core in NVIDIA's wheel has no driver for soft-RoCE, so the system's takes its place.
ON_SYSTEM_VERBS = ["env", "LD_PRELOAD=libibverbs.so.1", "UCX_TLS=rc_verbs,ud_verbs"]

with Other() as ours, Other(sys.argv[1], prefix=ON_SYSTEM_VERBS) as theirs:
    sides = {"a": ours, "b": theirs}
    for side in sides.values():
        side(SIDE.replace("+ 30", "+ 300"))
    regions = dict(zip(sides, start(ours, theirs), strict=True))
    for me, peer in ("ab", "ba"):
        sides[me]("agent.add_remote_agent(blob)", blob=sides[peer]("agent.get_agent_metadata()"))
    quarters = iter(range(0, SIZE, SIZE // 4))
    for me, peer in ("ab", "ba"):
        for operation in ("READ", "WRITE"):
            at = next(quarters)
            here, there = ([(regions[name] + at, SIZE // 4)] for name in (me, peer))
            assert sides[me](f"sums({here})") != sides[peer](f"sums({there})")
            sides[me](f"move({operation!r}, {here}, {peer!r}, {there}, b'moved')")
            assert sides[peer](f"notes({me!r}, 1)") == [b"moved"]
            assert sides[me](f"sums({here})") == sides[peer](f"sums({there})")
    theirs.kill()  # it can crash while exiting
print("Towline's wheel and NVIDIA's have read and written each other's memory")
