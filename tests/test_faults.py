"""tests/faults must know every system call that the library makes."""

import re
import subprocess
from pathlib import Path

# With valid arguments these cannot fail, or the library has nothing to do if they do.
HARMLESS = {
    *("clock_gettime", "close", "geteuid", "getpid", "lseek", "munlock", "nanosleep", "prctl"),
    *("getuid", "sched_yield", "shutdown", "time", "timerfd_settime", "unlink", "unlinkat"),
    *("getrusage", "kill"),
}


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def test_every_allocation_and_system_call_can_be_made_to_fail(build):
    macros = output("cc", "-dM", "-E", "-", input="#include <sys/syscall.h>\n")
    calls = set(re.findall(r"__NR_(\w+)", macros))
    used = set(re.findall(r"U (\w+)", output("nm", "-Du", str(build / "libtowline.so"))))
    source = (Path(__file__).parent / "faults/inject.c").read_text()
    wrapped = set(re.findall(r"^[A-Z_]+\((\w+)", source, re.M))
    fallible = {name for name in used if name in calls or re.search("alloc|dup$|align", name)}
    assert len(fallible) > 40
    assert fallible - HARMLESS - wrapped == set()
