"""`tow check`: each finding on a host where the thing works, and on one where it does not."""

import contextlib
import errno
import http.server
import json
import os
import platform
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import etcd_server
import pytest
import s3_server
from two_hosts import two_hosts

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("TOWLINE_BUILD", ROOT / "build")).resolve()
TOW = BUILD / "tow"
DOUBLES = {
    "TOW_CUDA_LIB": BUILD / "tests/gpu/cuda13/libcuda.so.1",
    "TOW_CUFILE_LIB": BUILD / "tests/gpu/cuda13/libcufile.so.0",
    "CUFILE_DOUBLE_FATAL": "1",
}
AS_ROOT = ["--user", "--map-root-user"] if os.getuid() else []
NO_CAPABILITIES = ["unshare", *AS_ROOT, "setpriv", "--bounding-set=-all", "--inh-caps=-all", "env"]
SYSTEM_CALLS = {
    "x86_64": {"memfd_create": 319, "process_vm_readv": 310, "userfaultfd": 323},
    "aarch64": {"memfd_create": 279, "process_vm_readv": 270, "userfaultfd": 282},
}[platform.machine()] | {"io_uring_setup": 425}
REFUSE, KILL = 0x50000 | errno.EPERM, 0x80000000


def environment(**variables):
    """Keeps to loopback and, for speed, to one route unless the test gives others."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TOW_")}
    s3_server.clean_environment(env)
    env |= {"TOW_BIND": "127.0.0.1", "TOW_ROUTES": "self", "CUDA_VISIBLE_DEVICES": "", **variables}
    return {name: str(value) for name, value in env.items() if value is not None}


class Report:
    def __init__(self, done):
        self.text = done.stdout + done.stderr
        whole = json.loads(done.stdout)
        self.findings, self.passed = whole["findings"], whole["passed"]
        assert self.passed == all(one["verdict"] != "fail" for one in self.findings)
        assert done.returncode == (0 if self.passed else 1), self.text
        for one in self.findings:
            assert (one["verdict"] != "ok") == bool(one.get("cost")) == bool(one.get("cure"))

    def all(self, check):
        return [one for one in self.findings if one["check"] == check]

    def expect(self, name, verdict, *words):
        """The one finding with this check and subject. Its texts must have all the words."""
        check, _, subject = name.partition(" ")
        found = [one for one in self.all(check) if one.get("subject", "") == subject]
        assert [one["verdict"] for one in found] == [verdict], self.text
        texts = " ".join(found[0].get(field, "") for field in ("detail", "cost", "cure"))
        assert all(word in texts for word in words), texts
        return found[0]

    def expect_transfer(self, name, route):
        found = self.expect(name, "ok", "every byte is right")
        assert found["route"] == route and found["read_gbps"] > 0 and found["write_gbps"] > 0
        return found


def run(*args, under=(), program=TOW, **variables):
    return subprocess.run(
        [*under, program, "check", *args],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=120,
    )


def check(*args, **how):
    return Report(run("--json", *args, **how))


def with_mounts(script):
    """A command prefix that first runs `script` in a mount namespace of its own."""
    return ["unshare", *AS_ROOT, "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh"]


def with_rdma(**states):
    """Makes up the kernel's files for these devices, as support/fake_rdma.c does."""
    script = """cd /sys/class/net; mount -t tmpfs fake /sys/class; cp -R . /sys/class/net
        cd /sys/class; mkdir .real .dev infiniband infiniband_verbs; mount --rbind /dev .real
        ln -s $PWD/.real/* .dev; mount --bind .dev /dev; rm -f /dev/infiniband
        mkdir /dev/infiniband"""
    for name, state in states.items():
        script += f"""
            port=infiniband/{name}/ports/1 node=uverbs_{name}; mkdir -p $port infiniband_verbs/$node
            echo '{state}' >$port/state; echo '400 Gb/sec' >$port/rate
            echo {name} >infiniband_verbs/$node/ibdev"""
        script += "" if name == "closed" else "; : >/dev/infiniband/$node"
    return with_mounts(script)


def with_filter(action, *calls):
    """A command prefix with a seccomp filter that treats these calls as a container's might."""
    steps = [(0x20, 0, 0, 0)]  # load the call's number
    for call in calls:
        steps += [(0x15, 0, 1, SYSTEM_CALLS[call]), (0x06, 0, 0, action)]
    steps += [(0x06, 0, 0, 0x7FFF0000)]  # allow
    code = b"".join(struct.pack("HBBI", *step) for step in steps)
    script = f"""if True:
        import ctypes, os, struct, sys
        code = ctypes.create_string_buffer({code!r})
        program = struct.pack("HP", {len(steps)}, ctypes.addressof(code))
        assert ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), program) == 0  # PR_SET_SECCOMP
        os.execv(sys.argv[1], sys.argv[1:])"""
    return ["setpriv", "--no-new-privs", sys.executable, "-Ic", script]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def silent():
    """An address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module", autouse=True)
def waits(silent, tmp_path_factory):
    """The runs that mostly wait. They go on beside the other tests, and are judged last."""
    hang = tmp_path_factory.mktemp("hang") / "hang.so"
    source = "int pause(void); int connect(void) { for (;;) pause(); }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", hang], input=source, text=True, check=True)
    s3 = {"AWS_DEFAULT_BUCKET": "cache", "AWS_ENDPOINT_URL": f"http://{silent}"}

    def timed(*args, **how):
        began = time.monotonic()
        return check(*args, **how), time.monotonic() - began

    with ThreadPoolExecutor(4) as pool:
        yield {
            "hang": pool.submit(timed, LD_PRELOAD=hang, TOW_ROUTES="map,ring,cma,tcp", **s3),
            "servers": pool.submit(timed, NIXL_ETCD_ENDPOINTS=silent, **s3),
            "tcpstore": pool.submit(timed, NIXL_TCPSTORE_ENDPOINT=silent),
            "host": pool.submit(timed, silent, "--token", "0" * 32),
        }


@pytest.fixture(scope="module")
def copy_of_tow():
    """In a folder that every user may enter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copy(BUILD / "libtowline.so.0", folder)
        yield Path(shutil.copy(TOW, folder))


@pytest.fixture
def key_file(tmp_path):
    def make(name):
        path = tmp_path / name
        path.write_text(os.urandom(32).hex())
        path.chmod(0o600)
        return path

    return make


def test_each_route_of_a_plain_host_moves_verified_bytes_and_nothing_stays(tmp_path):
    variables = {"TOW_SOCKET_DIR": tmp_path, "TOW_TRACE": tmp_path / "trace"}
    report = check("--dir", tmp_path, TOW_ROUTES=None, **variables)
    assert report.passed and not report.all("log")
    for route in ("self", "map", "ring", "cma", "tcp", "file"):
        report.expect_transfer(f"route {route}", route)
    for name in ("agent", "ptrace", "syscall memfd_create", "syscall process_vm_readv"):
        report.expect(name, "ok")
    for name in ("key", "gpu", "etcd", "s3", "azure"):
        report.expect(name, "off")
    assert not list(tmp_path.iterdir())
    if "Seccomp:\t0" in Path("/proc/self/status").read_text():
        report.expect("syscall io_uring_setup", "ok")
        report.expect("syscall userfaultfd", "ok")


def test_the_text_has_a_cost_and_a_cure_under_each_finding_that_is_not_ok():
    done = run("--dir", "/no\nwhere\x1b", TOW_LOG="info")
    lines = done.stdout.splitlines()
    assert done.returncode == 1 and lines[-1].endswith("Something that is configured is broken.")
    assert "/no?where?" in done.stdout and "route cuda_ipc is off" not in done.stdout
    assert "towline: route" not in run().stderr
    assert "towline: route ucx is off" in run(TOW_LOG="info", TOW_ROUTES="auto").stderr
    for at, line in enumerate(lines[:-2]):
        if not line.startswith(("ok ", " ")):
            assert [note.split()[0] for note in lines[at + 1 : at + 3]] == ["cost:", "cure:"]


def test_a_users_text_stays_text_in_json():
    report = check("--dir", '/"no\\\nwhere/é')
    report.expect("route file", "fail", '/"no\\\nwhere/é', "--dir")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--fast"], "--fast is not an option"),
        (["--dir"], "needs a value"),
        (["--dir", ""], "it is empty"),
        (["localhost:1"], "give --token"),
        (["--token", "0" * 32], "name the host"),
        (["--token", "abc", "localhost:1"], "32 hexadecimal digits"),
        (["--serve", "--json"], "neither --json"),
        (["--serve", "--dir", "."], "test of this host"),
    ],
)
def test_bad_arguments_are_named(args, words):
    done = run(*args)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
    assert run("--help").stdout.startswith("usage: tow check")


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("TOW_BIND", "127.0.0.1:99999", "`ip address`"),
        ("TOW_ROUTES", "pigeon", 'no route "pigeon"'),
        ("TOW_THREADS", "many", "correct the setting"),
    ],
)
def test_a_setting_that_stops_agents_fails_and_the_host_is_still_tested(variable, value, words):
    report = check(**{"TOW_ROUTES": "tcp", variable: value})
    report.expect("agent", "fail", variable, words)
    report.expect("ptrace", "ok")
    assert not report.all("route")


def test_the_key_is_checked_and_never_shown(key_file):
    path = key_file("key")
    key = path.read_text()
    report = check(TOW_KEY_FILE=path, TOW_ROUTES="tcp", TOW_LOG="debug")
    report.expect("key", "ok")
    report.expect_transfer("route tcp", "tcp")
    path.chmod(0o644)
    check(TOW_KEY_FILE=path).expect("key", "warn", "chmod")
    mistaken = check(TOW_KEY_FILE=key)
    mistaken.expect("key", "fail", "TOW_KEY_FILE")
    assert key not in report.text + mistaken.text


def test_ucx_is_tried_if_it_is_named_and_its_warnings_come_once(key_file):
    ucx = {"TOW_ROUTES": "ucx", "TOW_UCX_LIB": BUILD / "ucx-tools", "UCX_LOG_LEVEL": "info"}
    report = check(TOW_KEY_FILE=key_file("key"), TOW_LOG="off", **ucx)
    report.expect_transfer("route ucx", "ucx")
    report.expect("route tcp", "off", "TOW_ROUTES")
    report.expect("log", "warn", "does not protect route ucx")
    assert "UCX  INFO" in report.text
    check(TOW_ROUTES="ucx", TOW_UCX_LIB="/nowhere").expect("agent", "fail", "route ucx")


def test_refused_system_calls_warn_and_the_other_routes_go_on():
    refuse = with_filter(REFUSE, *SYSTEM_CALLS)
    report = check(under=refuse, TOW_ROUTES=None)
    assert report.passed
    for call in SYSTEM_CALLS:
        report.expect(f"syscall {call}", "warn", "a seccomp filter is in force", "seccomp=")
    report.expect("ptrace", "warn", "refused altogether")
    report.expect("route cma", "warn", "process_vm_readv")
    report.expect("route map", "warn")
    report.expect_transfer("route tcp", "tcp")
    report.expect_transfer("route file", "file")
    check(under=refuse, TOW_FILE_ENGINE="uring").expect("route file", "fail", "io_uring")


def test_a_filter_that_kills_costs_only_the_tests_that_meet_it():
    report = check(under=with_filter(KILL, "io_uring_setup"))
    report.expect("syscall io_uring_setup", "warn", "killed by signal", "seccomp profile")
    report.expect("route file", "warn", "killed by signal")
    report.expect("syscall memfd_create", "ok")
    report.expect("s3", "off")


@pytest.mark.parametrize(
    ("scope", "routes", "verdict", "words"),
    [(0, "auto", "warn", "AppArmor"), (1, "cma", "fail", "ptrace_scope to 0")],
)
def test_siblings_that_may_not_read_each_other(copy_of_tow, scope, routes, verdict, words):
    """The kernel guards a program that its user may not read, much as Yama guards any."""
    program = Path(shutil.copy(copy_of_tow, copy_of_tow.with_name(f"unreadable{scope}")))
    program.chmod(0o111)
    yama = with_mounts(f"""cd /proc/sys; mount -t tmpfs fake kernel; mkdir kernel/yama
        echo {scope} >kernel/yama/ptrace_scope""")
    report = check(under=[*yama, *NO_CAPABILITIES], program=program, TOW_ROUTES=routes)
    report.expect("syscall process_vm_readv", "ok")
    report.expect("ptrace", "warn", words, "SYS_PTRACE")
    report.expect("route cma", verdict, "process_vm_readv")


def test_tight_limits_warn():
    tight = ["prlimit", "--nofile=1024", "--memlock=65536", *NO_CAPABILITIES]
    report = check(under=[*with_mounts("mount -t tmpfs -o size=64m shm /dev/shm"), *tight])
    report.expect("descriptors", "warn", "1024", "ulimit -n")
    report.expect("shm", "warn", "64 of 64 MiB", "memfd", "--shm-size")
    report.expect("memlock", "ok", "64 KiB")
    report = check(under=[*with_rdma(mlx5_0="4: ACTIVE"), *tight])
    report.expect("memlock", "warn", "64 KiB", "ulimit -l unlimited")
    capabilities = Path("/proc/self/status").read_text().split("CapEff:")[1].split()[0]
    if int(capabilities, 16) >> 14 & 1:  # IPC_LOCK
        exempt = [*with_rdma(mlx5_0="4: ACTIVE"), "prlimit", "--memlock=65536"]
        check(under=exempt).expect("memlock", "ok", "IPC_LOCK lifts")
    roomy = [*with_mounts("mount -t tmpfs -o size=1g shm /dev/shm"), "prlimit", "--nofile=4096"]
    report = check(under=roomy)
    report.expect("descriptors", "ok")
    report.expect("shm", "ok")


def test_each_rdma_port_is_reported_and_an_unused_one_warns():
    check(under=with_rdma()).expect("rdma", "off", "--device /dev/infiniband")
    ports = with_rdma(good="4: ACTIVE", down="1: DOWN", closed="4: ACTIVE")
    report = check(under=ports, TOW_ROUTES="auto", TOW_UCX_LIB="/nowhere")
    assert report.passed
    report.expect("rdma good:1", "ok", "400 Gb/sec")
    report.expect("rdma down:1", "warn", "DOWN", "cable")
    report.expect("rdma closed:1", "warn", "there is no /dev/infiniband/uverbs_closed")
    report.expect("route ucx", "warn", "/nowhere")
    report.expect("log", "warn", "will not use RDMA")


def test_a_filesystem_without_o_direct_or_without_room(tmp_path):
    report = check(under=with_mounts(f"mount -t ramfs fake {tmp_path}"), TMPDIR=tmp_path)
    report.expect_transfer("route file", "file")
    report.expect("route file-direct", "off", "O_DIRECT")
    check("--dir", BUILD).expect_transfer("route file-direct", "file")
    full = with_mounts(f"mount -t tmpfs -o size=1m fake {tmp_path}")
    check(under=full, TMPDIR=tmp_path).expect("route file", "warn", "No space left")


@contextlib.contextmanager
def cpu_group(quota_us):
    """A real cgroup with this quota in each 100 ms. It gives a command prefix that enters it."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        v1 = "cpu" in controllers.split(",")
        group = Path(f"/sys/fs/cgroup/{controllers}{own}/tow-check-test-{os.getpid()}")
        if not (v1 or (not controllers and (group.parent / "cgroup.subtree_control").exists())):
            continue
        with contextlib.ExitStack() as cleanup:
            try:
                group.mkdir()
                cleanup.callback(group.rmdir)
                (group / ("cpu.cfs_quota_us" if v1 else "cpu.max")).write_text(str(quota_us))
            except OSError:
                break
            yield ["sh", "-ec", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh"]
            return
    pytest.skip("this system does not let us make a cgroup with a CPU quota")


def test_threads_follow_a_real_quota():
    with cpu_group(100_000) as enter:
        check(under=enter).expect("cpu", "ok", "a quota of 1 core,", "threads follow 1 core")
        check(under=enter, TOW_THREADS=2).expect("cpu", "warn", "TOW_THREADS is 2", "--cpus")


@pytest.mark.parametrize(
    ("quota", "throttled", "verdict", "words"),
    [
        (-1, 0, "ok", "no quota"),
        (250_000, 40, "ok", "2.5 cores, throttled in 40 of 1000"),
        (250_000, 60, "warn", "throttled in 60 of 1000"),
        (50_000, 0, "warn", "0.5 cores"),
    ],
)
def test_a_group_that_is_often_throttled_warns(quota, throttled, verdict, words):
    made_up = with_mounts(f"""for place in $(findmnt -rnt cgroup,cgroup2 -o TARGET); do
        mount -t tmpfs fake $place; cd $place; echo {quota} 100000 >cpu.max
        echo {quota} >cpu.cfs_quota_us; echo 100000 >cpu.cfs_period_us
        printf 'nr_periods 1000\\nnr_throttled {throttled}\\n' >cpu.stat; done""")
    check(under=made_up).expect("cpu", verdict, words)


def test_each_gpu_route_moves_verified_bytes_on_the_doubles():
    report = check("--dir", BUILD, TOW_ROUTES="cuda_ipc,ring,nvlink,tcp", **DOUBLES)
    report.expect("gpu", "ok", "CUDA 13")
    for route in ("self", "cuda_ipc", "ring", "tcp"):
        report.expect_transfer(f"gpu {route}", route)
    report.expect_transfer("route cufile", "cufile")
    report.expect("gpu nvlink", "skip")
    report.expect("gpudirect", "off")


def test_gpu_paths_that_do_not_work():
    check(CUDA_DOUBLE_NO_DEVICES=1, **DOUBLES).expect("gpu", "fail", "--gpus")
    broken = {"CUDA_DOUBLE_NO_IPC": 1, "CUFILE_DOUBLE_NO_DRIVER": 1, **DOUBLES}
    report = check("--dir", BUILD, TOW_ROUTES="cuda_ipc", **broken)
    report.expect("gpu cuda_ipc", "fail", "peer access")
    report.expect("route cufile", "warn", "cuFileDriverOpen")
    check(TOW_DIRECT_STORAGE=1, **broken).expect("route cufile", "fail")


def test_gpu_memory_that_no_nic_takes_warns():
    ucx = {"TOW_ROUTES": "ucx", "TOW_UCX_LIB": BUILD / "ucx-tools"}
    report = check(under=with_rdma(mlx5_0="4: ACTIVE"), UCX_TLS="tcp,self", **ucx, **DOUBLES)
    report.expect_transfer("gpu ucx", "ucx")
    report.expect("gpudirect", "warn", "through host memory", "nvidia-peermem")


def test_shared_memory_does_not_stand_in_for_an_rdma_port_that_does_not_work():
    ucx = {"TOW_ROUTES": "ucx", "TOW_UCX_LIB": BUILD / "ucx-tools"}
    check(under=with_rdma(mlx5_0="4: ACTIVE"), **ucx).expect("route ucx", "fail")


@contextlib.contextmanager
def damaging_relay(port):
    """Gives an address that leads to `port`, and changes one byte of each long stream."""

    def carry(source, sink):
        with contextlib.suppress(OSError):
            passed = 0
            while data := bytearray(source.recv(65536)):
                if 0 <= 100_000 - passed < len(data):
                    data[100_000 - passed] ^= 1
                passed += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.ExitStack() as sockets, contextlib.suppress(OSError):
            while near := sockets.enter_context(listener.accept()[0]):
                far = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_fixed_port_and_the_advertised_address_are_tried(silent):
    port = free_port()
    tcp = {"TOW_ROUTES": "tcp", "TOW_BIND": f"127.0.0.1:{port}"}
    report = check(TOW_ADVERTISE=f"localhost:{port}", **tcp)
    report.expect_transfer("route tcp", "tcp")
    report.expect_transfer(f"advertise localhost:{port}", "tcp")
    report = check(TOW_ADVERTISE=silent, TOW_TIMEOUT_MS=1000, **tcp)
    report.expect(f"advertise {silent}", "warn", "TOW_ADVERTISE")
    with damaging_relay(port) as relay:
        report = check(TOW_ADVERTISE=relay, TOW_TCP_CHECKSUM="off", **tcp)
    report.expect(f"advertise {relay}", "fail", "bytes are wrong", "TOW_TCP_CHECKSUM")
    check(TOW_ROUTES="tcp", TOW_BIND=silent).expect(
        "agent", "fail", "in use", "ports that are free"
    )


def test_etcd_is_tried_member_by_member_and_keeps_no_key(tmp_path):
    with etcd_server.serve(tmp_path) as url:
        dead = f"127.0.0.1:{free_port()}"
        report = check(NIXL_ETCD_ENDPOINTS=f"{dead},{url}")
        report.expect("etcd", "ok")
        report.expect(f"etcd {url}", "ok")
        report.expect(f"etcd {dead}", "warn", "start the member")
        listing = ["etcdctl", f"--endpoints={url}", "get", "--prefix", "", "--write-out=json"]
        left = json.loads(subprocess.check_output(listing))
        assert left["header"]["revision"] > 1 and "kvs" not in left
    report = check(NIXL_ETCD_ENDPOINTS=url.replace("//", "//user:hunter2@"))
    report.expect("etcd", "fail", "password")
    assert "hunter2" not in report.text


def test_s3_is_written_only_on_request_and_nothing_is_overwritten():
    with s3_server.Server(BUILD) as server:
        s3 = {
            "AWS_DEFAULT_BUCKET": s3_server.BUCKET,
            "AWS_ENDPOINT_URL": server.settings["endpoint_override"],
            "AWS_ACCESS_KEY_ID": s3_server.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": s3_server.SECRET_KEY,
            "TOW_LOG": "debug",
        }
        check(**s3).expect("s3", "ok")
        assert not server.rclone("lsf", f"s3:{s3_server.BUCKET}").stdout
        check("--s3-object", "a/b", **s3).expect_transfer("s3", "s3")
        stored = server.get("a/b")
        again = check("--s3-object", "a/b", **s3)
        assert "write_gbps" not in again.expect("s3", "ok", "only read")
        assert len(stored) == 4 << 20 and server.get("a/b") == stored
        check(**s3 | {"AWS_DEFAULT_BUCKET": "lost"}).expect("s3", "fail", 'no bucket "lost"')
        wrong = check(**s3 | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
        wrong.expect("s3", "fail", "SignatureDoesNotMatch")
        assert "hunter2" not in wrong.text and s3_server.SECRET_KEY not in again.text
        anonymous = s3 | {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
        check(**anonymous).expect("s3", "fail", "no credentials")


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        # That is how Amazon answers a user who may read the bucket but not list it.
        (403, b"<Error><Code>AccessDenied</Code></Error>", ("warn", "AccessDenied", "--s3-object")),
        (404, b"<html>default backend</html>", ("fail", "not as S3 does")),
    ],
)
def test_an_endpoint_that_does_not_say_that_a_key_is_missing_is_not_ok(status, body, expected):
    class Refusal(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        s3 = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        s3 |= {
            "AWS_DEFAULT_BUCKET": "cache",
            "AWS_ACCESS_KEY_ID": "a",
            "AWS_SECRET_ACCESS_KEY": "b",
        }
        check(**s3).expect("s3", *expected)


@contextlib.contextmanager
def serving(under=(), program=TOW, **variables):
    """Gives a function that returns the arguments for the next client."""

    def invitation(host="127.0.0.1"):
        line = next(line for line in process.stdout if line.startswith("Serving"))
        return line.replace("THIS_HOST", host).split()[-3:]

    command = [*under, program, "check", "--serve", "0"]
    env = environment(**{"TOW_ROUTES": None, **variables})
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield invitation
        finally:
            process.kill()


class Hosts:
    """Two network namespaces that three links join."""

    def __init__(self, *sides):
        user = ["--user", "--preserve-credentials"] if os.getuid() else []
        pids = [side("__import__('os').getpid()") for side in sides]
        self.near, self.far = (["nsenter", f"--target={pid}", "--net", *user] for pid in pids)

    def check(self, there=None, far=(), near=(), **here):
        """`there` and `here` are variables. `far` and `near` are command prefixes."""
        wide = {"TOW_BIND": "all", "UCX_NET_DEVICES": None, "TOW_ROUTES": None}
        with serving(under=[*self.far, *far], **wide | (there or {})) as invitation:
            return check(*invitation("10.203.0.2"), under=[*self.near, *near], **wide | here)


@pytest.fixture(scope="module")
def hosts():
    with two_hosts(3) as sides:
        yield Hosts(*sides)


# Without this the two namespaces pass for containers of one host.
ANOTHER_BOOT = with_mounts(
    "cd /proc/sys/kernel; mount -t tmpfs fake random; echo another >random/boot_id"
)


def test_a_server_takes_each_token_once_and_keeps_off_its_agents_port():
    with serving(TOW_BIND=f"127.0.0.1:{free_port()}") as invitation:
        first = invitation()
        report = check(*first, TOW_ROUTES=None)
        assert "passed_over" not in report.expect_transfer("path host", "map")
        second = invitation()
        check(*first).expect("server", "fail", "refused the token")
        report = check(*second, TOW_ROUTES="tcp")
        assert "TOW_ROUTES" in report.expect("path host", "warn", "one host")["passed_over"]["map"]
    check(*second).expect("server", "fail", "no `tow check --serve` answers")
    done = run("--serve", "0", TOW_KEY_FILE="/nowhere")
    assert done.returncode == 1 and "Serving" not in done.stdout and "/nowhere" in done.stdout


def test_another_user_is_named(copy_of_tow):
    if os.getuid():
        pytest.skip("only root can run a program as another user")
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with serving(under=nobody, program=copy_of_tow) as invitation:
        report = check(*invitation(), TOW_ROUTES=None)
    path = report.expect("path host", "warn", "different users", "same user")
    assert path["route"] == "ring" and path["passed_over"]["map"]


def test_separate_network_namespaces_are_named_and_the_cure_works(hosts, tmp_path):
    path = hosts.check().expect("path host", "warn", "network namespaces", "TOW_SOCKET_DIR")
    assert path["route"] == "tcp"
    assert list(path["passed_over"]) == ["map", "ring", "cma", "fabric", "ucx"]
    shared = {"TOW_SOCKET_DIR": tmp_path, **DOUBLES}
    report = hosts.check(shared, **shared)
    report.expect_transfer("path host", "map")
    report.expect_transfer("path gpu", "cuda_ipc")


def test_each_link_to_another_host_has_its_rate(hosts, key_file):
    key = {"TOW_KEY_FILE": key_file("key")}
    report = hosts.check(key, far=ANOTHER_BOOT, **key)
    report.expect("key peer", "ok")
    report.expect_transfer("path host", "tcp")
    for name in ("near to 10.203.0.2", "near1 to 10.203.1.2", "near2 to 10.203.2.2"):
        link = report.expect(f"link {name}", "ok")
        assert (link["route"], link["state"]) == ("tcp", "up") and link["bytes"] > 0
    assert any(link["gbps"] > 0 for link in report.all("link"))


def test_tcp_between_hosts_that_have_rdma_warns(hosts):
    rdma, no_ucx = with_rdma(mlx5_0="4: ACTIVE"), {"TOW_UCX_LIB": "/nowhere"}
    report = hosts.check(no_ucx, far=[*rdma, *ANOTHER_BOOT], near=rdma, **no_ucx)
    assert "/nowhere" in report.expect("path host", "warn", "RDMA port")["passed_over"]["ucx"]


def test_dead_links_among_several_are_named():
    with two_hosts(3) as sides:
        hosts = Hosts(*sides)
        ip = [*hosts.far, shutil.which("ip", path=f"{os.defpath}:/usr/sbin:/sbin")]
        subprocess.run([*ip, "route", "add", "blackhole", "10.203.1.1/32"], check=True)
        subprocess.run([*ip, "link", "set", "far2", "down"], check=True)
        report = hosts.check(far=ANOTHER_BOOT)
    report.expect_transfer("path host", "tcp")
    report.expect("link near to 10.203.0.2", "ok")
    assert report.expect("link near1 to 10.203.1.2", "warn", "has its carrier")["state"] == "down"
    report.expect("link near2 to 10.203.2.2", "warn", "no carrier", "cables")


@pytest.mark.parametrize(
    ("here", "there", "words"),
    [
        ("a", "b", "different cluster keys"),
        ("a", "", "only this host"),
        ("", "b", "only the other"),
    ],
)
def test_a_wrong_or_missing_key_is_named(hosts, key_file, here, there, words):
    here, there = ({"TOW_KEY_FILE": key_file(name)} if name else {} for name in (here, there))
    report = hosts.check(there, **here)
    report.expect("key peer", "fail", words, "TOW_KEY_FILE")
    report.expect("path host", "fail", "cluster key")


def test_an_unreachable_advertised_address_is_named(hosts):
    report = hosts.check({"TOW_ADVERTISE": "10.203.0.99:7000"}, TOW_TIMEOUT_MS=500)
    report.expect("path host", "fail", "TOW_ADVERTISE=10.203.0.99:7000", "unset it")


def test_a_tcpstore_is_tried_and_keeps_no_key(hosts):
    command = [*hosts.near, BUILD / "torch-tools/bin/python", ROOT / "tests/support/torch_store.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as store:
        print("start()", file=store.stdin, flush=True)
        store.stdout.readline()
        check(under=hosts.near, NIXL_TCPSTORE_ENDPOINT="127.0.0.1").expect("tcpstore", "ok")
        assert store.communicate("store.num_keys()\n")[0] == "0\n"


def test_silent_servers_fail_in_time(waits):
    report, seconds = waits["servers"].result()
    report.expect("etcd", "fail", "NIXL_ETCD_ENDPOINTS")
    report.expect("s3", "fail", "AWS_ENDPOINT_URL")
    report.expect_transfer("route self", "self")
    waits["tcpstore"].result()[0].expect("tcpstore", "fail", "NIXL_TCPSTORE_ENDPOINT")
    waits["host"].result()[0].expect("server", "fail", "no answer")
    assert max(seconds, waits["tcpstore"].result()[1], waits["host"].result()[1]) < 30


def test_it_ends_in_time_even_if_every_connection_hangs(waits):
    report, seconds = waits["hang"].result()
    assert seconds < 30
    report.expect("route map", "fail", "no answer")
    report.expect("route tcp", "skip", "used up the time")
    report.expect("s3", "fail")
