"""Discovery through etcd as sites set it up: on the system's etcd, and on conda-forge's."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import etcd_server
import pytest
from prometheus import eventually

import towline

PASSWORD = " hunter2:é "
LOGIN = {"etcd_user": "worker", "etcd_password": PASSWORD}


@pytest.fixture(params=["system", "conda-forge"])
def program(request, build):
    return "etcd" if request.param == "system" else build.resolve() / "etcd-tools/bin/etcd"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, tmp_path, program):
    return lambda **how: stack.enter_context(etcd_server.Cluster(tmp_path, program, **how))


@pytest.fixture
def join(stack):
    """Makes an agent and its discovery."""

    def join(etcd, name, **settings):
        agent = stack.enter_context(towline.Agent(name, routes="tcp", threads=1))
        settings = {"etcd_endpoints": etcd.urls, **settings}
        return agent, stack.enter_context(towline.Discovery(agent, **settings))

    return join


class Pair:
    """One agent that has published, and one that follows it."""

    def __init__(self, join, etcd, **settings):
        _, self.publisher = join(etcd, "peer", **settings)
        self.agent, self.seeker = join(etcd, "seeker", **settings)
        self.publisher.publish()
        self.seeker.lookup("peer")
        self.agent.ping("peer", 30)

    def still_works(self):
        self.publisher.publish("extra")
        # Having loaded that, the seeker has a watch, and so hears of the withdrawal.
        self.seeker.lookup("peer", "extra")
        self.publisher.unpublish()
        eventually(lambda: not self.agent.knows("peer"))
        self.publisher.publish()
        eventually(lambda: self.agent.knows("peer"))


def with_logins(etcd):
    etcd.add_user("worker", PASSWORD)
    etcd.demand_logins()
    return etcd


def keys_in(etcd, prefix="/nixl/agents/"):
    return etcd.control("get", "--prefix", "--keys-only", prefix).split()


def test_a_server_that_is_set_up_by_a_file(start, join):
    Pair(join, start()).still_works()


def test_a_connection_that_the_server_has_closed_costs_no_call(start, join):
    """etcd ends a connection that does not answer its pings, as an idle one does not."""
    second = 10**9
    etcd = start(grpc_keepalive_interval=second, grpc_keepalive_timeout=second)
    _, discovery = join(etcd, "peer", etcd_lease="1 h")
    discovery.publish()
    closed_by_etcd = f":{int(etcd.urls[0].rpartition(':')[2]):04X} 08 "
    eventually(lambda: closed_by_etcd in Path("/proc/net/tcp").read_text())
    discovery.close()  # which tries only once
    assert keys_in(etcd) == []


def test_a_certificate_for_servers_only_and_users_that_certificates_name(start, join):
    etcd = start(secure=True)
    pair = Pair(join, etcd, **etcd.certificate("worker"))
    pair.still_works()
    with_logins(etcd)
    pair.still_works()
    with pytest.raises(towline.DeniedError, match=r"permission denied.*certificate's user"):
        join(etcd, "stranger", **etcd.certificate("stranger"))[1].publish()
    Pair(join, etcd, etcd_namespace="/nixl/agents/b", **etcd.certificate("other"), **LOGIN)


def test_three_members_lose_their_leader(start, join):
    etcd = with_logins(start(size=3))
    etcd.members.sort(key=lambda member: not member.metric("etcd_server_is_leader"))
    leader, *others = etcd.members
    etcd.urls = [member.url for member in etcd.members]
    pair = Pair(join, etcd, discovery_timeout="30 s", **LOGIN)
    leader.kill()
    etcd.urls = etcd.urls[1:]
    eventually(lambda: sum(member.calls("Watch") for member in others) >= 2)
    assert pair.agent.knows("peer")
    pair.still_works()


def test_an_agent_recovers_from_refusals_over_tls(start, join):
    """Over TLS a status comes in trailers of its own, and some libcurls drop those of a success."""
    etcd = with_logins(start(secure=True))
    member = etcd.members[0]
    pair = Pair(join, etcd, etcd_lease="1 h", **etcd.certificate("other"), **LOGIN)
    member.kill()  # which ends the tokens
    member.start()
    etcd.control("lease", "revoke", etcd.control("lease", "list").split()[-1])
    pair.still_works()
    # A later agent takes the name, so that the earlier one does not notice the loss of its lease.
    lease = etcd.control("lease", "list").split()[-1]
    join(etcd, "peer", **etcd.certificate("other"), **LOGIN)[1].publish()
    etcd.control("lease", "revoke", lease)
    pair.publisher.unpublish()
    with pytest.raises(towline.DeniedError, match="invalid user ID or password"):
        join(etcd, "a", **etcd.certificate("other"), etcd_user="worker:wrong")[1].publish()


def test_a_role_for_the_namespace_is_enough_for_split_metadata(start, join):
    etcd = with_logins(start())
    etcd.add_user("reader", "a:b", "read")
    _, publisher = join(etcd, "peer", **LOGIN)
    agent, seeker = join(etcd, "seeker", etcd_user="reader:a:b")
    publisher.publish()
    publisher.publish("large", bytes(2 << 20))
    assert len(keys_in(etcd, "/nixl/agents/~parts/")) == 2
    seeker.lookup("peer")
    with pytest.raises(towline.BadDataError, match="not metadata"):
        seeker.lookup("peer", "large")
    with pytest.raises(towline.DeniedError, match=r"cannot write.*permission denied.*a role"):
        seeker.publish()
    publisher.unpublish()
    eventually(lambda: not agent.knows("peer"))
    assert keys_in(etcd) == []


def test_a_denial_is_reported_with_its_cause_and_not_waited_out(start, join):
    etcd = with_logins(start())
    etcd.add_user("idler", "secret", None)
    causes = {
        "worker:hunter2": "cannot log in.*invalid user ID or password",
        "nobody:secret": "cannot log in.*invalid user ID or password",
        None: "set etcd_user and etcd_password",
        "idler:secret": "permission denied; the user needs a role",
    }
    for user, cause in causes.items():
        _, discovery = join(etcd, "a", etcd_user=user, etcd_wait="1 h", discovery_timeout="1 h")
        with pytest.raises(towline.DeniedError, match=cause):
            discovery.lookup("b")
        with pytest.raises(towline.DeniedError, match=cause):
            discovery.publish()
    etcd.permit("idler", "readwrite")
    discovery.publish()


@pytest.mark.parametrize("tokens", ["simple", "jwt"])
def test_a_token_that_expires_or_goes_out_of_date_is_replaced(start, join, tmp_path, tokens):
    (tmp_path / "jwt.key").write_text("a key for signing")
    kinds = {"simple": "simple", "jwt": "jwt,priv-key=jwt.key,sign-method=HS256,ttl=1h"}
    etcd = start(auth_token=kinds[tokens], auth_token_ttl=2, logger="zap", log_level="debug")
    with_logins(etcd)
    member = etcd.members[0]
    pair = Pair(join, etcd, etcd_lease="1 h", **LOGIN)
    if tokens == "simple":
        expired = "deleted a simple token.*worker"
        eventually(lambda: len(re.findall(expired, member.log.read_text())) >= 2)
    else:
        etcd.control("role", "add", "any-change")
    logins = member.calls("Authenticate")
    pair.publisher.unpublish()
    eventually(lambda: not pair.agent.knows("peer"))
    pair.publisher.publish()
    eventually(lambda: pair.agent.knows("peer"))
    assert member.calls("Authenticate") >= logins + 2


def test_logins_follow_a_restart_a_wipe_and_a_change_of_policy(start, join, tmp_path):
    etcd = start()
    member = etcd.members[0]
    pair = Pair(join, etcd, etcd_lease="4 s", discovery_timeout="30 s", **LOGIN)
    with_logins(etcd)
    pair.still_works()
    member.kill()
    member.start()
    pair.still_works()
    member.kill()
    shutil.rmtree(tmp_path / "member0.data")
    etcd.root = []
    member.start()
    eventually(lambda: len(keys_in(etcd)) == 2)
    pair.still_works()


@pytest.mark.parametrize("loss", ["password", "permission"])
def test_what_happens_while_an_agent_is_locked_out_is_not_lost(start, join, loss):
    etcd = with_logins(start())
    etcd.add_user("reader", "secret", "read")
    _, publisher = join(etcd, "peer", **LOGIN)
    agent, seeker = join(etcd, "seeker", etcd_user="reader:secret", etcd_lease="1 s")
    publisher.publish()
    seeker.lookup("peer")
    publisher.unpublish()
    eventually(lambda: not agent.knows("peer"))
    if loss == "password":
        etcd.control("user", "delete", "reader")
    else:
        etcd.control("user", "revoke-role", "reader", "reader")
    denials = 'grpc_server_handled_total{grpc_code="(?:InvalidArgument|PermissionDenied)"'
    before = etcd.members[0].metric(denials)
    publisher.publish()
    eventually(lambda: etcd.members[0].metric(denials) >= before + (loss == "permission") + 1)
    assert not agent.knows("peer")
    if loss == "password":
        etcd.control("user", "add", "reader:secret")
    etcd.control("user", "grant-role", "reader", "reader")
    eventually(lambda: agent.knows("peer"))


LOG_IN_TWICE = """
import logging, subprocess, sys, towline
logging.basicConfig(level=logging.DEBUG)
with towline.Agent("a") as agent, towline.Discovery(agent) as discovery:
    discovery.publish()
    subprocess.run(sys.argv[1:], input=b"hunter2, changed", check=True)
    discovery.publish()
"""


def test_no_password_or_token_is_shown(tmp_path, build):
    with etcd_server.Cluster(tmp_path) as etcd:
        with_logins(etcd)
        env = {**os.environ, "NIXL_ETCD_ENDPOINTS": etcd.urls[0], "TOW_LOG": "debug"}
        env |= {"TOW_ROUTES": "self", "CUDA_VISIBLE_DEVICES": ""}

        def run(*command, **login):
            done = subprocess.run(command, env=env | login, capture_output=True, text=True)
            assert "hunter2" not in done.stdout + done.stderr
            return done.stdout + done.stderr

        login = {"TOW_ETCD_USER": "worker", "TOW_ETCD_PASSWORD": PASSWORD}
        assert "another has loaded it" in run(build / "tow", "check", **login)
        assert "invalid user ID or password" in run(
            build / "tow", "check", TOW_ETCD_USER="worker:hunter2"
        )
        change = ["etcdctl", f"--endpoints={etcd.urls[0]}", *etcd.root, "user", "passwd", "worker"]
        said = run(sys.executable, "-c", LOG_IN_TWICE, *change, "--interactive=false", **login)
        assert "logging in to etcd again" in said and "DeniedError" in said
        assert not re.search(r"[A-Za-z]{16}\.\d", said)  # the form of a token
