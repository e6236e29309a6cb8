"""Each source of AWS's chain, their order, and renewal."""

import json
import os
import socket
import time

import botocore.session
import pytest
import s3_server
from amazon import Refusal
from doubles import SECRET, Double, fails, round_trip, write

import towline

ARN = "arn:aws:iam::123456789012:role/"
MIB = 1 << 20


def keys_in_profile(keys):
    return f"aws_access_key_id = {keys.id}\naws_secret_access_key = {keys.secret}\n"


@pytest.fixture
def sources(amazon, env, profiles, tmp_path):
    """Sets up the sources that are named, each of which gives keys that belong to its name."""

    def set_up(*names, more=""):
        text = "[default]\n" + more
        amazon.token = f"web.{SECRET}.token"
        (tmp_path / "token").write_text(amazon.token)
        if "environment" in names:
            keys = amazon.issue("environment", temporary=False)
            env.update(AWS_ACCESS_KEY_ID=keys.id, AWS_SECRET_ACCESS_KEY=keys.secret)
        if "profile" in names:
            text += keys_in_profile(amazon.issue("profile", temporary=False))
        if "process" in names:
            output = {"Version": 1} | amazon.issue("process").fields("SessionToken")
            (tmp_path / "my keys").write_text(json.dumps(output))
            text += f'credential_process = "cat"\n  "{tmp_path}/my keys"\n'
        if "web as pod" in names:
            env.update(
                AWS_WEB_IDENTITY_TOKEN_FILE=str(tmp_path / "token"), AWS_ROLE_ARN=ARN + "pod"
            )
        if "container" in names:
            env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = amazon.url + "/v1/credentials"
            env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = str(tmp_path / "token")
        if "instance" in names:
            env.update(
                AWS_EC2_METADATA_DISABLED="False", AWS_EC2_METADATA_SERVICE_ENDPOINT=amazon.url
            )
        profiles(text)

    return set_up


ORDER = ["environment", "profile", "process", "web as pod", "container", "instance", None]


@pytest.mark.parametrize("first", ORDER)
def test_the_first_source_of_the_chain_signs(agents, amazon, sources, first):
    sources(*ORDER[ORDER.index(first) :])
    agent = agents("s3")
    round_trip(agent, "a key/with é+&?")
    assert agent.query_objects(["absent"]) == [None]
    assert amazon.owners() == {first}


def test_a_containers_role_signs_for_a_real_server(agents, env, build):
    with s3_server.Server(build) as minio, Double() as container:
        endpoint = minio.settings["endpoint_override"]
        sts = botocore.session.get_session().create_client(
            "sts",
            "us-east-1",
            endpoint_url=endpoint,
            aws_access_key_id=s3_server.ACCESS_KEY,
            aws_secret_access_key=s3_server.SECRET_KEY,
        )
        allowed = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject"]}
        allowed["Resource"] = "arn:aws:s3:::cache/*"
        policy = json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
        keys = sts.assume_role(RoleArn=ARN + "pod", RoleSessionName="pod", Policy=policy)
        keys = keys["Credentials"]
        keys.update(Token=keys.pop("SessionToken"), Expiration=keys["Expiration"].isoformat())
        container.answer = lambda request: (200, json.dumps(keys), {})
        env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = container.url

        agent = agents("s3", bucket="cache", endpoint_override=endpoint)
        assert write(agent, "signed") == minio.get("signed")
        found, missing = agent.query_objects(["signed", "absent"])  # the role may not list
        assert (found.size, missing) == (1000, None)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("environment", "Environment"),
        ("container", "EcsContainer"),
        ("instance", "Ec2InstanceMetadata"),
    ],
)
def test_a_role_is_assumed_with_its_credential_source(agents, amazon, sources, source, named):
    sources(source, more=f"role_arn = {ARN}cache\ncredential_source = {named}\n")
    round_trip(agents("s3", profile="default"))
    assert amazon.owners() == {f"{source} as cache"}


@pytest.mark.parametrize("source", ["profile", "process"])
@pytest.mark.parametrize("more", ["", "source_profile = default\n"])
def test_a_role_beside_keys_is_assumed_with_them(agents, amazon, sources, source, more):
    sources(source, more=f"role_arn = {ARN}cache\n{more}")
    round_trip(agents("s3"))
    assert amazon.owners() == {f"{source} as cache"}


def test_roles_are_assumed_one_on_another(agents, amazon, profiles, tmp_path):
    amazon.token = SECRET
    (tmp_path / "token").write_text(SECRET)
    profiles(f"""
[default]
region = eu-west-1
role_arn = {ARN}last
source_profile = middle
external_id = a b&c
role_session_name = mine
duration_seconds = 7200
[profile middle]
role_arn = {ARN}middle
source_profile = pod
[profile pod]
role_arn = {ARN}first
web_identity_token_file = {tmp_path}/token
""")
    round_trip(agents("s3"))
    assert amazon.owners() == {"web as first as middle as last"}
    last = amazon.sts[-1]
    asked = [last.form[name] for name in ("ExternalId", "RoleSessionName", "DurationSeconds")]
    assert (asked, last.region) == (["a b&c", "mine", "7200"], "eu-west-1")


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({"AWS_REGION": "eu-west-1"}, "sts.eu-west-1.amazonaws.com"),
        ({"AWS_REGION": "cn-north-1"}, "sts.cn-north-1.amazonaws.com.cn"),
        (
            {"AWS_REGION": "us-east-2", "AWS_USE_FIPS_ENDPOINT": "true"},
            "sts-fips.us-east-2.amazonaws.com",
        ),
        ({"AWS_ENDPOINT_URL_STS": "https://sts.example:8443/"}, "sts.example:8443"),
    ],
)
def test_sts_is_that_of_the_region(agents, env, sources, variables, host):
    sources("web as pod")
    del env["AWS_ENDPOINT_URL"]
    env.update(variables)
    with fails(towline.Error, f"role/pod: https://{host}: "):
        write(agents("s3", proxy="http://127.0.0.1:1", retries=0), "key")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "role_arn = a\nsource_profile = b\n[profile b]\nrole_arn = b\nsource_profile = default",
            "circle",
        ),
        (
            "role_arn = a\nsource_profile = wrok",
            '"wrok": it is a source_profile, and does not exist',
        ),
        ("role_arn = a", "has no source_profile, credential_source or keys"),
        ("role_arn = a\ncredential_source = Ec2", '"Ec2" is not Environment'),
        ("role_arn = a\ncredential_source = Environment", "has no keys"),
        ("role_arn = a\ncredential_source = Ec2InstanceMetadata", "AWS_EC2_METADATA_DISABLED"),
        ("role_arn = a\nsource_profile = b\nmfa_serial = c", "mfa_serial"),
        ("role_arn = a\nsource_profile = b\nduration_seconds = 60", "duration_seconds"),
        ("web_identity_token_file = /a", "but not its role"),
        ("sso_session = a", "aws configure export-credentials"),
    ],
)
def test_a_profile_that_cannot_work_is_refused_at_once(agents, amazon, profiles, text, words):
    profiles(f"[default]\n{text}\n")
    with fails(towline.Error, words):
        agents("s3")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"echo {SECRET}; echo {SECRET} >&2; exit 3", "exited with status 3"),
        (f"/absent/{SECRET}", "was not found"),
        (f"echo {SECRET}", "no credentials in AWS's format"),
        ("yes", "more than 1 MiB"),
        ("sleep 600", "did not end in"),
    ],
)
def test_a_process_that_fails_is_named_and_nothing_is_sent(agents, amazon, sources, command, words):
    sources("container", more=f"credential_process = {command.replace(';', '&&')}\n")
    with fails(towline.Error, f"no credentials from credential_process: .*{words}"):
        write(agents("s3", timeout="4 s" if "sleep" in command else "30 s"), "key")
    assert not amazon.s3


@pytest.mark.parametrize(
    ("source", "words"),
    [("web as pod", "answered 400 InvalidIdentityToken"), ("container", "answered 401")],
)
def test_a_refused_token_is_no_reason_to_try_the_next_source(
    agents, amazon, sources, tmp_path, source, words
):
    sources(source, "instance")
    amazon.token = f"{SECRET} rotated"
    agent = agents("s3", retries=1)
    with fails(towline.Error, words):
        write(agent, "key")
    assert not amazon.s3

    (tmp_path / "token").write_text(amazon.token + "\r\n" * (source == "container"))
    time.sleep(0.3)  # a failure is remembered for a quarter of a second
    round_trip(agent)
    assert amazon.owners() == {source}


def test_a_containers_token_goes_in_clear_only_to_this_host(agents, amazon, env):
    env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"http://10.203.0.2/{SECRET}"
    with fails(towline.InvalidError, "must be loopback"):
        agents("s3")
    env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f" {amazon.url}/v1/credentials?id=1\n"
    env["AWS_CONTAINER_AUTHORIZATION_TOKEN"] = amazon.token = f"Basic {SECRET}"
    round_trip(agents("s3"))
    assert amazon.owners() == {"container"}


@pytest.mark.parametrize(
    ("versions", "without_v1", "owner"),
    [({2}, "true", "instance"), ({1}, "false", "instance"), ({1}, "true", None)],
)
def test_an_instance_is_asked_in_the_version_that_it_has(
    agents, amazon, env, sources, versions, without_v1, owner
):
    sources("instance")
    amazon.instance_versions, env["AWS_EC2_METADATA_V1_DISABLED"] = versions, without_v1
    round_trip(agents("s3"))
    assert amazon.owners() == {owner}


def test_a_host_with_no_role_is_anonymous_and_one_whose_service_fails_is_not(
    agents, amazon, env, sources
):
    def refuse(request):
        if request.url.path.startswith("/latest/"):
            raise Refusal(status, "Busy")

    sources("instance")
    amazon.before, status = refuse, 503
    with fails(towline.Error, "AWS_EC2_METADATA_DISABLED=true.*answered 503"):
        write(agents("s3", retries=1), "key")
    assert not amazon.s3
    status = 404
    round_trip(agents("s3"))
    env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = "http://127.0.0.1:1"
    round_trip(agents("s3"))
    assert amazon.owners() == {None}


def test_an_instance_that_fails_to_give_a_token_once_is_asked_again(agents, amazon, sources):
    def refuse(request):
        if request.url.path == "/latest/api/token" and statuses:
            raise Refusal(statuses.pop(), "Busy")

    sources("instance")
    statuses, amazon.before, amazon.instance_versions = [503, 429], refuse, {2}
    round_trip(agents("s3", retries=2))
    assert amazon.owners() == {"instance"}


def test_a_token_in_a_pipe_and_a_role_under_a_path_are_refused(
    agents, amazon, env, sources, tmp_path
):
    sources("web as pod")
    os.mkfifo(tmp_path / "pipe")
    env["AWS_WEB_IDENTITY_TOKEN_FILE"] = str(tmp_path / "pipe")
    with fails(towline.InvalidError, "not a regular file"):
        write(agents("s3"), "key")
    sources("profile", more=f"role_arn = {ARN}cache\n")
    env["AWS_ENDPOINT_URL"] += "/under"
    with fails(towline.InvalidError, "AWS_ENDPOINT_URL_STS"):
        agents("s3")


def test_a_silent_source_is_named(agents, amazon, env):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with fails(towline.Error, "the container's agent: .* did not answer"):
            write(agents("s3", timeout="8 s"), "key")


@pytest.mark.parametrize("source", ["web as pod", "container"])
def test_credentials_are_renewed_in_the_middle_of_one_upload(agents, amazon, sources, source):
    sources(source)
    amazon.life, amazon.grace = 4, 3600  # so no refusal can be what renews them

    def slow_parts(request, answer=amazon.answer):
        result = answer(request)
        time.sleep(0.75 * ("partNumber" in request.query))
        return result

    amazon.answer = slow_parts
    data = write(agents("s3", part_size="5 MiB", connections=1), "long", 30 * MIB)
    assert amazon.objects["long"] == data
    signers = [seen.headers["Authorization"].partition("/")[0] for seen in amazon.s3]
    assert signers[0] != signers[-1]


def test_credentials_that_end_early_are_replaced(agents, amazon, sources):
    sources("profile", more=f"role_arn = {ARN}cache\n")
    agent = agents("s3", retries=0)
    for step in (round_trip, lambda agent: agent.query_objects(["key"])[0].size, round_trip):
        step(agent)
        time.sleep(0.3)  # a credential that is refused sooner is not fetched again
        amazon.keys[f"ID{len(amazon.keys) - 1}"].expires = 0
    assert len(amazon.sts) == 3


def test_calls_go_on_while_a_renewal_fails(agents, amazon, sources, log):
    def refuse(request):
        if request.url.path == "/v1/credentials":
            raise Refusal(500, "Broken")

    sources("container")
    amazon.life = 8
    agent = agents("s3", retries=0)
    round_trip(agent)
    amazon.before = refuse
    while "have not been renewed yet" not in log():
        round_trip(agent)
        time.sleep(0.1)
    assert len(amazon.keys) == 1
