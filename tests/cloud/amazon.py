"""A double of S3, STS, a container's agent and an instance's metadata service, as Amazon documents
them. It is also a proxy, so that it sees requests to Amazon's own hosts. botocore checks each
signature."""

import hashlib
import json
import re
import time
from dataclasses import dataclass, field

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from doubles import SECRET, Double

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(.+?)/\d{8}/(.+?)/(.+?)/aws4_request, "
    r"SignedHeaders=(.+?), Signature=(\w+)"
)
ROLES = "/latest/meta-data/iam/security-credentials/"


@dataclass
class Keys:
    owner: str
    id: str
    secret: str
    token: str | None
    expires: float

    def fields(self, token_name):
        return {
            "AccessKeyId": self.id,
            "SecretAccessKey": self.secret,
            token_name: self.token,
            "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.expires)),
        }

    def xml(self, *parents):
        text = "".join(
            f"<{name}>{value}</{name}>" for name, value in self.fields("SessionToken").items()
        )
        for name in ("Credentials", *parents):
            text = f"<{name}>{text}</{name}>"
        return text


@dataclass
class Seen:
    """A request to S3 or STS whose signature was right, or that had none."""

    owner: str | None
    host: str
    path: str
    region: str | None
    service: str | None
    headers: dict = field(repr=False)
    form: dict = field(repr=False)


class Refusal(Exception):
    def __init__(self, status, code, message="", **headers):
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        self.answer = status, body, {name.replace("_", "-"): headers[name] for name in headers}


class Amazon(Double):
    def __init__(self):
        self.keys, self.objects, self.parts = {}, {}, {}
        self.s3, self.sts = [], []
        self.life = 3600  # of the keys that it issues
        self.grace = 0  # seconds for which it still takes keys that have expired
        self.token = None  # that the container's agent and STS's web identity want
        self.instance_versions = {1, 2}
        self.before = lambda request: None  # may raise a Refusal
        super().__init__()

    def issue(self, owner, temporary=True):
        name = f"ID{len(self.keys)}"
        token = f"token/{SECRET}+{name}==" if temporary else None
        keys = Keys(owner, name, f"key/{SECRET}+{name}", token, int(time.time()) + self.life)
        self.keys[name] = keys
        return keys

    def owners(self):
        return {seen.owner for seen in self.s3}

    def answer(self, request):
        try:
            self.before(request)
            if request.url.path.startswith("/latest/"):
                return self.as_instance(request)
            if request.url.path == "/v1/credentials":
                return self.as_container(request)
            is_sts = request.command == "POST" and request.url.path == "/"
            return self.as_sts(request) if is_sts else self.as_s3(request)
        except Refusal as refusal:
            return refusal.answer

    def as_instance(self, request):
        if request.command == "PUT":
            assert request.headers["x-aws-ec2-metadata-token-ttl-seconds"]
            return (200, SECRET, {}) if 2 in self.instance_versions else (403, "", {})
        version = 2 if request.headers["x-aws-ec2-metadata-token"] == SECRET else 1
        if version not in self.instance_versions:
            return 401, "", {}
        if request.url.path == ROLES:
            return 200, "the-role", {}
        assert request.url.path == ROLES + "the-role"
        return 200, json.dumps(self.issue("instance").fields("Token")), {}

    def as_container(self, request):
        if request.headers["Authorization"] != self.token:
            return 401, f"bad token {request.headers['Authorization']}", {}
        return 200, json.dumps(self.issue("container").fields("Token")), {}

    def as_sts(self, request):
        seen, form = self.authenticate(request), request.form
        self.sts.append(seen)
        action = form["Action"]
        if action == "AssumeRoleWithWebIdentity" and form["WebIdentityToken"] != self.token:
            raise Refusal(400, "InvalidIdentityToken", form["WebIdentityToken"])
        assert action == "AssumeRoleWithWebIdentity" or seen.service == "sts"
        owner = f"{seen.owner or 'web'} as {form['RoleArn'].partition('/')[2]}"
        return 200, self.issue(owner).xml(f"{action}Result", f"{action}Response"), {}

    def authenticate(self, request):
        headers = request.headers
        seen = Seen(None, headers["Host"], request.url.path, None, None, headers, {})
        seen.form = request.form if request.command == "POST" and seen.path == "/" else {}
        if "Authorization" not in headers:
            return seen
        parts = AUTHORIZATION.fullmatch(headers["Authorization"]).groups()
        name, seen.region, seen.service, signed, signature = parts
        keys = self.keys.get(name)
        if not keys:
            raise Refusal(403, "InvalidAccessKeyId")
        is_session = keys.owner.startswith("session")
        assert headers[f"x-amz-{'s3session' if is_session else 'security'}-token"] == keys.token
        assert all(one.lower() in signed.split(";") for one in headers if "x-amz-" in one.lower())
        copy = AWSRequest(
            request.command,
            f"http://{seen.host}{seen.path}?{request.url.query}",
            {one: headers[one] for one in signed.split(";")},
            request.body,
        )
        copy.context["timestamp"] = headers["X-Amz-Date"]
        signer = S3SigV4Auth(Credentials(name, keys.secret), seen.service, seen.region)
        statement = signer.string_to_sign(copy, signer.canonical_request(copy))
        if signer.signature(statement, copy) != signature:
            raise Refusal(403, "SignatureDoesNotMatch")
        if time.time() >= keys.expires + self.grace:
            raise Refusal(400, "ExpiredToken", keys.token)
        seen.owner = keys.owner
        return seen

    def as_s3(self, request):
        seen = self.authenticate(request)
        self.s3.append(seen)
        key, query = seen.path.rpartition("/")[2], request.query
        if "session" in query:
            return 200, self.issue(f"session of {seen.owner}").xml("CreateSessionResult"), {}
        if "uploads" in query:
            return (
                200,
                "<InitiateMultipartUploadResult><UploadId>a+b</UploadId></InitiateMultipartUploadResult>",
                {},
            )
        if request.command == "POST":
            self.objects[key] = b"".join(self.parts[number] for number in sorted(self.parts))
            return 200, "<CompleteMultipartUploadResult/>", {}
        if request.command == "PUT":
            (self.parts if query else self.objects)[int(query["partNumber"]) if query else key] = (
                request.body
            )
            crc = "x-amz-checksum-crc32c"
            return 200, "", {"ETag": "e", crc: request.headers[crc] or ""}
        return self.get(request, key) if key not in ("", "cache") else (200, "", {})

    def get(self, request, key):
        if key not in self.objects:
            raise Refusal(404, "NoSuchKey")
        data = self.objects[key]
        headers = {"ETag": hashlib.sha256(data).hexdigest()}
        if request.command == "HEAD":
            return 200, data, headers
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return 206, data[first : last + 1], headers
