"""A fresh Python environment outside the checkout, and programs to run in one."""

import os
import subprocess

MOVE_WITH_NIXL = """
import ctypes, nixl, os
a, b = nixl.nixl_agent("a"), nixl.nixl_agent("b")
ours, theirs = (ctypes.create_string_buffer(os.urandom(1 << 20)) for _ in range(2))
lists = [agent.register_memory([(ctypes.addressof(data), len(data), 0, "")], "DRAM").trim()
         for agent, data in ((a, ours), (b, theirs))]
handle = a.initialize_xfer("READ", *lists, a.add_remote_agent(b.get_agent_metadata()))
a.transfer(handle)
while a.check_xfer_state(handle) != "DONE":
    pass
assert ours.raw == theirs.raw
print("moved by", "NVIDIA" if nixl._bindings.__file__.endswith(".so") else "Towline", flush=True)
os._exit(0)  # NVIDIA's wheel can crash as the interpreter exits
"""
MOVE_OVER_UCX = """
import os, towline
a, b = (towline.Agent(name, routes="ucx") for name in "ab")
ours, theirs = bytearray(1 << 20), bytearray(os.urandom(1 << 20))
transfer = a.read(ours, a.attach(b.register(theirs).pages(len(theirs)).share())).wait(60)
assert ours == theirs and transfer.route == "ucx"
files = {line[line.index("/") : -1] for line in open("/proc/self/maps") if "/libuc" in line}
print(*sorted(files), sep="\\n")
"""


class Venv:
    def __init__(self, path, python, **variables):
        self.path = path
        self.env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        self.env.update(variables)
        subprocess.run([python, "-m", "venv", path], check=True)
        self.site = next(path.glob("lib/python*/site-packages"))

    def run(self, program, *args, succeeds=True, **variables):
        """Returns all that the program printed."""
        done = subprocess.run(
            [self.path / "bin" / program, *args],
            cwd=self.path,
            env={**self.env, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    def python(self, code, **variables):
        return self.run("python", "-c", code, **variables)
