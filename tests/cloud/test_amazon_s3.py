"""S3 as Amazon documents it: endpoints, regions, S3 Express, throttling and rights."""

import time

import botocore.session
import pytest
from amazon import Refusal
from botocore.config import Config
from doubles import fails, finding_of, read, round_trip, write

import towline

EXPRESS = "cache--usw2-az1--x-s3"
ACCESS_POINT = "arn:aws:s3:eu-west-1:123456789012:accesspoint/cache"


@pytest.fixture(autouse=True)
def keys(amazon, env):
    keys = amazon.issue("user", temporary=False)
    env.update(AWS_ACCESS_KEY_ID=keys.id, AWS_SECRET_ACCESS_KEY=keys.secret)


@pytest.fixture
def at_amazon(agents, amazon, env):
    """Makes agents that have Amazon's endpoints, and reach them through the double."""
    del env["AWS_ENDPOINT_URL"]
    return lambda **settings: agents("s3", proxy=amazon.url, scheme="http", **settings)


def url_by_botocore(bucket, by_host):
    config = Config(s3={"addressing_style": "virtual" if by_host else "path"})
    client = botocore.session.get_session().create_client("s3", config=config)
    url = client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "key"})
    return url.partition("://")[2].partition("?")[0]


SERVICES = "services = s\n[services s]\ns3 =\n  endpoint_url = http://services\n"


@pytest.mark.parametrize(
    ("variables", "profile", "expected"),
    [
        ({}, "", "s3.eu-west-1.amazonaws.com/cache"),
        ({"AWS_DEFAULT_REGION": "cn-north-1"}, "", "s3.cn-north-1.amazonaws.com.cn/cache"),
        ({"AWS_DEFAULT_REGION": "us-iso-east-1"}, "", "s3.us-iso-east-1.c2s.ic.gov/cache"),
        ({}, "use_fips_endpoint = True", "cache.s3-fips.eu-west-1.amazonaws.com"),
        ({"AWS_USE_FIPS_ENDPOINT": "true"}, "", "cache.s3-fips.eu-west-1.amazonaws.com"),
        (
            {"AWS_USE_FIPS_ENDPOINT": "false"},
            "use_fips_endpoint = true",
            "s3.eu-west-1.amazonaws.com/cache",
        ),
        ({}, "use_dualstack_endpoint = true", "s3.dualstack.eu-west-1.amazonaws.com/cache"),
        ({}, "s3 =\n  use_accelerate_endpoint = true", "cache.s3-accelerate.amazonaws.com"),
        ({}, "endpoint_url = http://profile", "profile/cache"),
        ({}, "endpoint_url = http://profile\n" + SERVICES, "services/cache"),
        ({"AWS_ENDPOINT_URL": "http://all"}, SERVICES, "all/cache"),
        ({"AWS_ENDPOINT_URL": "http://all", "AWS_ENDPOINT_URL_S3": "http://own"}, "", "own/cache"),
        (
            {"AWS_ENDPOINT_URL_S3": "http://own"},
            "ignore_configured_endpoint_urls = true\n" + SERVICES,
            "s3.eu-west-1.amazonaws.com/cache",
        ),
        (
            {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "True"},
            "endpoint_url = http://profile",
            "s3.eu-west-1.amazonaws.com/cache",
        ),
        (
            {"AWS_DEFAULT_BUCKET": ACCESS_POINT},
            "",
            "cache-123456789012.s3-accesspoint.eu-west-1.amazonaws.com",
        ),
    ],
)
def test_the_endpoint_is_the_one_that_aws_would_take(
    at_amazon, amazon, env, profiles, variables, profile, expected
):
    env.update(variables)
    profiles(f"[default]\nregion = eu-west-1\n{profile}\n")
    round_trip(at_amazon())
    assert {seen.host + seen.path for seen in amazon.s3} == {f"{expected}/key"}
    assert url_by_botocore(env["AWS_DEFAULT_BUCKET"], "/" not in expected) == f"{expected}/key"


def test_an_endpoint_in_the_call_is_never_ignored_and_never_passes_for_fips(agents, amazon, env):
    env["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"] = "true"
    round_trip(agents("s3", endpoint_override=amazon.url))
    env["AWS_USE_FIPS_ENDPOINT"] = "true"
    with fails(towline.InvalidError, "use_fips_endpoint is on, but the endpoint"):
        agents("s3", endpoint_override=amazon.url)
    env["AWS_USE_FIPS_ENDPOINT"] = "perhaps"
    with fails(towline.InvalidError, "AWS_USE_FIPS_ENDPOINT"):
        agents("s3")


def test_an_express_bucket_has_a_zonal_endpoint_and_sessions(at_amazon, amazon):
    agent = at_amazon(bucket=EXPRESS, region="us-west-2", part_size="5 MiB")
    round_trip(agent, size=6 << 20)
    time.sleep(0.3)  # a credential that is refused sooner is not fetched again
    amazon.keys["ID1"].expires = 0
    round_trip(agent)
    sites = {(seen.host, seen.region, seen.service) for seen in amazon.s3}
    assert sites == {
        (f"{EXPRESS}.s3express-usw2-az1.us-west-2.amazonaws.com", "us-west-2", "s3express")
    }
    assert [seen.path for seen in amazon.s3 if seen.owner == "user"] == ["/", "/"]
    assert amazon.owners() == {"user", "session of user"}
    assert not any(seen.headers["Content-MD5"] for seen in amazon.s3)


def test_express_sessions_can_be_turned_off_or_be_refused(at_amazon, amazon, env):
    def refuse(request):
        if "session" in request.query:
            raise Refusal(403, "AccessDenied")

    amazon.before = refuse
    with fails(towline.DeniedError, "S3 Express opens no session: .*403 AccessDenied"):
        write(at_amazon(bucket=EXPRESS, region="us-west-2"), "key")
    env["AWS_S3_DISABLE_EXPRESS_SESSION_AUTH"] = "true"
    round_trip(at_amazon(bucket=EXPRESS, region="us-west-2"))
    assert amazon.owners() == {"user"}


@pytest.mark.parametrize("status", [301, 307, 400])
@pytest.mark.parametrize("first", ["write", "query"])
def test_a_bucket_is_followed_to_its_region(at_amazon, amazon, first, status):
    def refuse(request):
        if "/eu-north-1/" not in request.headers["Authorization"]:
            refused.append(request.command)
            raise Refusal(status, "Moved", x_amz_bucket_region="eu-north-1", Location="http://trap")

    refused, amazon.before = [], refuse
    agent = at_amazon(retries=0)
    if first == "query":
        assert agent.query_objects(["key"]) == [None]
    round_trip(agent)
    assert {seen.host for seen in amazon.s3} == {"s3.eu-north-1.amazonaws.com"}
    assert len(refused) == 1


def test_a_server_that_always_names_another_region_is_given_up(at_amazon, amazon):
    def refuse(request):
        region = "eu-north-1" if "us-east-1" in request.headers["Host"] else "us-east-1"
        raise Refusal(301, "PermanentRedirect", x_amz_bucket_region=region)

    amazon.before = refuse
    with fails(towline.InvalidError, "is in region"):
        write(at_amazon(), "key")


def test_slow_down_for_ten_seconds_is_waited_out(agents, amazon):
    def refuse(request):
        if time.monotonic() < until:
            refused.append(request.command)
            raise Refusal(503, "SlowDown")

    refused, until, amazon.before = [], time.monotonic() + 10, refuse
    round_trip(agents("s3"))
    assert len(refused) < 20


@pytest.mark.parametrize("explains", [True, False])
def test_a_role_that_may_not_list_finds_a_key_missing(agents, amazon, log, explains):
    def refuse(request):
        key = request.url.path.removeprefix("/cache").lstrip("/")
        if request.command != "PUT" and (key not in amazon.objects or key == "private"):
            action = "s3:GetObject" if key == "private" else "s3:ListBucket"
            reason = f"User: x is not authorized to perform: {action} on resource: y"
            raise Refusal(403, "AccessDenied", reason if explains else "Access Denied")

    amazon.before = refuse
    agent = agents("s3")
    write(agent, "present")
    found = agent.query_objects(["absent", "present", "gone"])
    assert [stat and stat.size for stat in found] == [None, 1000, None]
    assert log().count("may not list bucket") == (not explains)
    if explains:
        with fails(towline.NotFoundError, "absent"):
            read(agent, "absent")
        with fails(towline.DeniedError, "s3:GetObject"):
            agent.query_objects(["private"])
    else:
        with fails(towline.DeniedError, "a missing object gets this answer too"):
            read(agent, "absent")


def test_other_refusals_of_a_query_are_not_taken_for_a_missing_key(agents, amazon):
    def refuse(request):
        if request.url.path.endswith("private"):
            raise Refusal(403, "AccessDenied", "Access Denied")

    amazon.before = refuse
    with fails(towline.DeniedError, "AccessDenied"):
        agents("s3").query_objects(["private"])
    with fails(towline.DeniedError, "InvalidAccessKeyId"):
        agents("s3", access_key="other", secret_key="s").query_objects(["key"])


def test_tow_check_does_not_overwrite_an_object_that_it_may_not_read(amazon, build):
    def refuse(request):
        if request.command != "PUT":
            raise Refusal(403, "AccessDenied", "Access Denied")

    amazon.before, amazon.objects["kept"] = refuse, b"old"
    assert finding_of(build, "s3", "--s3-object", "kept")["verdict"] == "fail"
    assert amazon.objects == {"kept": b"old"}
