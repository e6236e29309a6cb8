"""Today's build against the last release, which `make test-release` builds from git's history."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from other_process import Other
from test_gpu import TENSORS
from two_hosts import two_hosts

ROOT = Path(__file__).parents[2]
PAGE, PAGES = 32768, 512
SIDE = f"""
import random, towline
def start(name, mappable):
    global agent, cache, region
    agent = towline.Agent(name, timeout_ms=20000)
    cache = memoryview((towline.alloc if mappable else bytearray)({PAGE * PAGES}))
    region = agent.register(cache)
def fill(seed):
    cache[:] = random.Random(seed).randbytes(len(cache))
def pages(indices):
    return b"".join(cache[i * {PAGE} : (i + 1) * {PAGE}] for i in indices)
"""


@pytest.fixture(scope="module")
def release(build):
    return build / "release"


@pytest.fixture(params=["old initiator", "old owner"])
def pythons(request, release):
    """The initiator's interpreter, and the owner's."""
    both = [release / "build/venv/bin/python", sys.executable]
    return both if request.param == "old initiator" else both[::-1]


@pytest.fixture(params=["map", "ring", "cma", "tcp", "tcp with a key", "ucx", "ucx with put"])
def route(request, build, tmp_path, monkeypatch):
    name = request.param.split()[0]
    monkeypatch.setenv("TOW_ROUTES", name)
    monkeypatch.setenv("TOW_UCX_LIB", str(build / "ucx-tools"))
    if "put" in request.param:
        monkeypatch.setenv("TOW_UCX_METHOD", "rma")
    if "key" in request.param:
        (tmp_path / "key").write_text(os.urandom(32).hex())
        monkeypatch.setenv("TOW_KEY_FILE", str(tmp_path / "key"))
    return name


def meet(user, owner, page=PAGE):
    user("agent.load(blob)", blob=owner("agent.metadata()"))
    at, size = owner("region.address, region.size")
    rows = [(address, page, 0) for address in range(at, at + size, page)]
    user("theirs = agent.blocks(rows, peer='owner')", rows=rows)
    user("ours = region.pages(page)", page=page)


def test_data_and_notifications_pass_until_the_region_is_gone(route, pythons):
    with Other(pythons[0]) as user, Other(pythons[1]) as owner:
        owner(SIDE + "start('owner', mappable)", mappable=route == "map")
        user(SIDE + "start('user', False)")
        meet(user, owner)
        for seed, count in enumerate([1, 3, PAGES - 1]):
            here, there = list(range(count)), [i * 7 % PAGES for i in range(1, count + 1)]
            for call in "read", "write":
                user(f"fill({seed})")
                owner(f"fill({seed + 100})")
                sent = (owner if call == "read" else user)(
                    "pages(indices)", indices=there if call == "read" else here
                )
                moved = f"agent.{call}(ours[{here}], theirs[{there}], notify=b'{call}').wait(30)"
                assert user(moved + ".route") == route
                assert owner("tuple(agent.receive(30))") == ("user", call.encode())
                assert user(f"pages({here})") == sent == owner(f"pages({there})")
        user("agent.notify('owner', b'alone')")
        assert owner("tuple(agent.receive(30))") == ("user", b"alone")

        before = owner("region.close() or bytes(cache)")
        user("fill(7)")
        with pytest.raises(AssertionError, match="NotRegistered"):
            user("agent.write(ours, theirs).wait(30)")
        assert owner("bytes(cache)") == before


def test_data_and_notifications_pass_between_hosts_that_have_two_links(pythons):
    with two_hosts(2, *pythons) as (user, owner):
        owner(SIDE + "start('owner', False)")
        user(SIDE + "start('user', False)")
        meet(user, owner)
        for seed, (call, source) in enumerate([("read", owner), ("write", user)] * 2):
            source(f"fill({seed})")
            assert user(f"agent.{call}(ours, theirs, notify=b'{seed}').wait(30).route") == "tcp"
            assert owner("tuple(agent.receive(30))") == ("user", str(seed).encode())
            assert user("bytes(cache)") == owner("bytes(cache)")


# UCX takes the interfaces that are up in /sys, which shows those of whoever mounted it.
OWN_SYSFS = """
import ctypes, pathlib, time
libc, NEW_MOUNTS, ALL_PRIVATE = ctypes.CDLL(None), 0x20000, 0x44000
assert libc.unshare(NEW_MOUNTS) == libc.mount(None, b"/", None, ALL_PRIVATE, None) == 0
assert libc.mount(b"sysfs", b"/sys", b"sysfs", 0, None) == 0
states, deadline = list(pathlib.Path("/sys/class/net").glob("*ar*/operstate")), time.time() + 30
while any(state.read_text().strip() != "up" for state in states):
    assert time.time() < deadline
    time.sleep(0.01)
"""


@pytest.mark.parametrize("route", ["ucx", "ucx with put"], indirect=True)
def test_ucx_passes_between_hosts_that_have_two_links(route, pythons, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "tcp")
    with two_hosts(2, *pythons) as (user, owner):
        owner(OWN_SYSFS + SIDE + "start('owner', False)")
        user(OWN_SYSFS + SIDE + "start('user', False)")
        assert sum(side("b'TOWNICS1' in agent.metadata()") for side in (user, owner)) == 1
        meet(user, owner)
        for seed, (call, source) in enumerate([("read", owner), ("write", user)]):
            source(f"fill({seed})")
            assert user(f"agent.{call}(ours, theirs, notify=b'{seed}').wait(30).route") == route
            assert owner("tuple(agent.receive(30))") == ("user", str(seed).encode())
            assert user("bytes(cache)") == owner("bytes(cache)")


@pytest.mark.parametrize("route", ["cuda_ipc", "tcp"])
def test_gpu_memory_passes(build, pythons, route, monkeypatch):
    monkeypatch.setenv("TOW_CUDA_LIB", str(build / "tests/gpu/cuda13/libcuda.so.1"))
    monkeypatch.setenv("TOW_ROUTES", route)
    start = "agent = towline.Agent(name); region = agent.register(cache := Tensor(data))"
    with Other(pythons[0]) as user, Other(pythons[1]) as owner:
        owner(TENSORS + start, name="owner", data=b"aaabbbcccddd")
        user(TENSORS + start, name="user", data=b"wwwxxxyyyzzz")
        user("agent.load(blob)", blob=owner("agent.metadata()"))
        rows = [(owner("region.address") + 3 * i, 3, 1) for i in range(4)]
        user("theirs = agent.blocks(rows, peer='owner', gpu=True)", rows=rows)
        user("ours = region.pages()")
        assert user("agent.read(ours[:2], theirs[[3, 1]]).wait(30).route") == route
        assert user("agent.write(ours[2:], theirs[[2, 0]]).wait(30).route") == route
        assert user("cache.bytes()") == b"dddbbbyyyzzz"
        assert owner("cache.bytes()") == b"zzzbbbyyyddd"


def test_a_write_that_the_owner_cannot_store_is_not_done(build, release, tmp_path, monkeypatch):
    monkeypatch.setenv("TOW_ROUTES", "ucx")
    monkeypatch.setenv("TOW_UCX_LIB", str(build / "ucx-tools"))
    monkeypatch.setenv("TOW_UCX_METHOD", "messages")
    with Other() as owner, Other(release / "build/venv/bin/python") as user:
        owner(SIDE + "import mmap; agent = towline.Agent('owner')")
        owner("file = open(path, 'w+b'); file.truncate(size)", path=tmp_path / "file", size=PAGE)
        owner("region = agent.register(mmap.mmap(file.fileno(), size))")
        user(SIDE + "start('user', False)")
        meet(user, owner, 8)
        user("_ = agent.write(ours[0], theirs[0]).wait(30)")
        owner("file.truncate(0)")
        with pytest.raises(AssertionError, match="no pages behind it"):
            user("_ = agent.write(ours[0], theirs[0]).wait(30)")


def test_a_file_passes(pythons, tmp_path):
    with Other(pythons[0]) as reader, Other(pythons[1]) as writer:
        for side, call in (writer, "write"), (reader, "read"):
            side(SIDE + f"start('{call}', False); fill('{call}')")
            side("file = agent.open_file(path, create=True)", path=str(tmp_path / "cache"))
            side(f"_ = agent.{call}(region.pages({PAGE}), file.pages({PAGE}, {PAGES})).wait(30)")
        assert reader("bytes(cache)") == writer("bytes(cache)")


@pytest.mark.parametrize(
    "program", ["examples/two_processes", "tests/test_capi", "tests/test_capi_v05"]
)
def test_its_programs_run_on_todays_libraries(build, release, program, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build))
    path = release / "build" / program
    linked = re.findall(r"lib(?:towline|nixl)\S+ => (\S+)", subprocess.getoutput(f"ldd {path}"))
    assert {Path(one).parent for one in linked} == {build}
    subprocess.run([path], check=True, cwd=path.parent)


def words(pattern, *folders):
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return {word for path in paths for word in re.findall(pattern, path.read_text(errors="ignore"))}


def test_the_names_in_its_headers_and_docs_remain(release):
    name = r"\b(?:tow|TOW|nixl_capi|NIXL)_\w+"
    assert not words(name, release / "include") - words(name, ROOT / "include")
    code = ["include", "src", "python"]
    shown = words(name, release / "docs") & words(name, *(release / folder for folder in code))
    assert shown and not shown - words(name, *(ROOT / folder for folder in code))


def prototypes(root, listing):
    headers = [f"-include{name}.h" for name in ("towline/towline", "nixl_capi")]
    command = ["gcc", f"-I{root}/include", *headers, "-aux-info", listing, "-fsyntax-only", "-xc"]
    subprocess.run([*command, "/dev/null"], check=True)
    return set(re.findall(r"extern .*\b(?:tow|nixl_capi)_\w+ \(.*", listing.read_text()))


def test_its_functions_keep_their_prototypes(release, tmp_path):
    old, new = prototypes(release, tmp_path / "old"), prototypes(ROOT, tmp_path / "new")
    assert len(old) > 200 and not old - new


@pytest.mark.parametrize("module", ["towline", "nixl", "nixl._api", "nixl._bindings"])
def test_the_names_in_its_python_packages_remain(release, module):
    names = f"""
import importlib, inspect
def public(thing): return [name for name in dir(thing) if not name.startswith("_")]
module = importlib.import_module("{module}")
ours = {{name: getattr(module, name) for name in public(module)}}
ours = {{name: one for name, one in ours.items() if not inspect.ismodule(one)}}
names = {{*ours}}
for name, one in ours.items():
    names |= {{f"{{name}}.{{member}}" for member in public(one) if inspect.isclass(one)}}
"""
    with Other(release / "build/venv/bin/python") as old, Other() as new:
        old(names)
        new(names)
        assert old("names") and not old("names") - new("names")
