"""Blobs on Azurite over TLS, with each kind of credential, natively and through NIXL."""

import base64
import json
import time

import azure_server
import numpy as np
import pytest
from azure.storage.blob import generate_container_sas
from azure_server import ACCOUNT, CONTAINER, KEY
from doubles import SECRET, Double, fails, finding_of, read, round_trip, write
from safetensors.numpy import save_file

import nixl
import towline

BLOB = f"az://{CONTAINER}/blob"
MIB = 1 << 20


@pytest.fixture(scope="module")
def azurite(build, tls):
    with azure_server.Server(build, tls=tls) as server:
        yield server


@pytest.fixture(autouse=True)
def trust(env, tls):
    env["AZURE_CA_BUNDLE"] = tls[0]


def make_token(life):
    """Azurite checks the claims of a token, but not its signature."""
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com/", "iss": "https://sts.windows.net/tenant/"}
    claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + life}
    parts = [json.dumps(part).encode() for part in ({"typ": "JWT", "alg": "RS256"}, claims)]
    return ".".join(
        [*(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts), SECRET]
    )


class Entra(Double):
    """A double of the login service and of the services of managed identities."""

    def __init__(self, tls):
        self.requests, self.life, self.told_life, self.refusal = [], 3600, None, None
        super().__init__(tls)

    def answer(self, request):
        self.requests.append((request.url.path, request.query | request.form, request.headers))
        if self.refusal:
            return self.refusal
        life = self.told_life or self.life
        told = {"expires_in": life}
        if request.command == "GET":
            told = {"expires_on": str(int(time.time()) + life)}
        return 200, json.dumps({"access_token": make_token(self.life), **told}), {}


@pytest.fixture
def entra(env, tls, azurite):
    with Entra(tls) as double:
        env.update(
            AZURE_STORAGE_ACCOUNT_URL=azurite.url, AZURE_CLIENT_ID="app", AZURE_TENANT_ID="us"
        )
        env.update(
            AZURE_AUTHORITY_HOST=double.url + "/", AZURE_POD_IDENTITY_AUTHORITY_HOST=double.url
        )
        yield double


def signature(**rights):
    return generate_container_sas(ACCOUNT, CONTAINER, KEY, expiry="2099-01-01T00:00:00Z", **rights)


def test_a_shared_key_signs_and_a_wrong_one_is_refused(agents, azurite):
    agent = agents("azure", connection_string=azurite.connection, part_size="1 MiB")
    assert write(agent, BLOB, 3 * MIB) == azurite.get("blob")
    wrong = azurite.connection.replace(KEY, SECRET * 22)
    with fails(towline.DeniedError, "answered 40[03] "):
        write(agents("azure", connection_string=wrong), BLOB)


@pytest.mark.parametrize("form", ["{url}?{sas}", "BlobEndpoint={url};SharedAccessSignature={sas}"])
def test_a_shared_access_signature_gives_its_rights(agents, azurite, log, form):
    def agent_with(sas):
        name = "connection_string" if ";" in form else "account_url"
        return agents("azure", **{name: form.format(url=azurite.url, sas=sas)}, part_size="1 MiB")

    to_write, to_read = signature(permission="rw"), signature(permission="r")
    data = write(agent_with(to_write), BLOB, 2 * MIB)
    reader = agent_with(to_read)
    assert read(reader, BLOB, 2 * MIB) == data
    with pytest.raises(towline.DeniedError, match="AuthorizationPermissionMismatch") as caught:
        write(reader, BLOB)
    assert "sig=" not in log() + str(caught.value)


def test_a_workload_identity_is_exchanged_for_tokens_as_they_expire(agents, entra, env, tmp_path):
    token = tmp_path / "token"
    token.write_text(f"first.{SECRET}\n")
    env["AZURE_FEDERATED_TOKEN_FILE"] = str(token)
    entra.told_life = 3  # the tokens stay good, so no refusal can be what renews them
    agent = agents("azure", retries=0)
    round_trip(agent, BLOB)
    token.write_text(f"second+{SECRET}")
    deadline = time.monotonic() + 30
    while len(entra.requests) < 2:
        assert time.monotonic() < deadline
        round_trip(agent, BLOB)
        time.sleep(0.1)
    (path, first, _), (_, second, _) = entra.requests[:2]
    assert path == "/us/oauth2/v2.0/token"
    assert first == {
        "grant_type": "client_credentials",
        "scope": "https://storage.azure.com/.default",
        "client_id": "app",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": f"first.{SECRET}",
    }
    assert second["client_assertion"] == f"second+{SECRET}"


def test_an_applications_secret_comes_first_and_is_not_quoted(agents, entra, env):
    env.update(AZURE_CLIENT_SECRET=f"{SECRET}~&=", AZURE_FEDERATED_TOKEN_FILE="/absent")
    round_trip(agents("azure"), BLOB)
    assert entra.requests[0][1]["client_secret"] == f"{SECRET}~&="
    said = {"error": "invalid_client", "error_description": f"{SECRET}~&= is wrong"}
    entra.refusal = 401, json.dumps(said), {}
    with fails(towline.DeniedError, "the application's secret: .*401 invalid_client"):
        write(agents("azure"), BLOB)


@pytest.mark.parametrize(
    ("names", "path", "header", "version"),
    [
        (None, "/metadata/identity/oauth2/token", "Metadata", "2018-02-01"),
        (("IDENTITY_ENDPOINT", "IDENTITY_HEADER"), "/msi", "X-IDENTITY-HEADER", "2019-08-01"),
        (("MSI_ENDPOINT", "MSI_SECRET"), "/msi", "secret", "2017-09-01"),
    ],
)
def test_a_managed_identity_gives_a_token(agents, entra, env, names, path, header, version):
    if header == "secret":
        env["DEFAULT_IDENTITY_CLIENT_ID"] = env.pop("AZURE_CLIENT_ID")
    env.update(zip(names or (), (entra.url + path, SECRET), strict=False))
    round_trip(agents("azure"), BLOB)
    ((asked, query, headers),) = entra.requests
    assert (asked, headers[header]) == (path, SECRET if names else "true")
    assert (query["api-version"], query["resource"]) == (version, "https://storage.azure.com/")
    assert query["clientid" if header == "secret" else "client_id"] == "app"


def test_a_token_that_ends_early_is_replaced(agents, entra):
    entra.life, entra.told_life = 4, 3600
    agent = agents("azure", retries=0)
    round_trip(agent, BLOB)
    entra.life = 3600
    time.sleep(4.5)
    round_trip(agent, BLOB)
    assert len(entra.requests) > 1


def test_a_host_with_no_identity_uses_the_login_of_az(agents, entra, env, tmp_path):
    env.update(AZURE_POD_IDENTITY_AUTHORITY_HOST="http://127.0.0.1:1", PATH=str(tmp_path))
    with fails(
        towline.DeniedError, "the managed identity: .*; no token from the login of az: .*not found"
    ):
        write(agents("azure"), BLOB)
    (tmp_path / "az").write_text(
        f"#!/bin/sh\necho '{json.dumps({'accessToken': make_token(600)})}'"
    )
    (tmp_path / "az").chmod(0o700)
    round_trip(agents("azure"), BLOB)


def test_a_named_identity_whose_service_falters_does_not_give_way_to_az(
    agents, entra, env, tmp_path
):
    (tmp_path / "az").write_text(
        f"#!/bin/sh\necho '{json.dumps({'accessToken': make_token(600)})}'"
    )
    (tmp_path / "az").chmod(0o700)
    env["PATH"], entra.refusal = str(tmp_path), (404, "", {})
    with fails(towline.Error, "the managed identity: .*answered 404"):
        write(agents("azure", retries=2), BLOB)
    assert len(entra.requests) == 3


def test_an_untrusted_server_gets_nothing(agents, azurite, env):
    del env["AZURE_CA_BUNDLE"]
    with fails(towline.DeniedError, "certificate"):
        write(agents("azure", connection_string=azurite.connection), BLOB)


@pytest.mark.parametrize(("container", "verdict"), [(CONTAINER, "ok"), ("lost", "fail")])
def test_tow_check_tries_the_container(entra, env, build, container, verdict):
    env["AZURE_STORAGE_CONTAINER_NAME"] = container
    assert finding_of(build, "azure")["verdict"] == verdict


def test_a_checkpoint_is_pulled_from_its_url(azurite, env, tmp_path):
    weights = np.arange(1000, dtype="float32")
    save_file({"w": weights}, tmp_path / "model.safetensors")
    azurite.rclone("copy", tmp_path, f"azure:{CONTAINER}/model")
    env["AZURE_STORAGE_CONNECTION_STRING"] = azurite.connection
    ours = np.zeros_like(weights)
    with towline.Agent("loader") as agent, agent.checkpoint(f"az://{CONTAINER}/model") as source:
        agent.pull(agent.tensors({"w": ours}), source).wait(60)
    assert np.array_equal(ours, weights)


def move(agent, operation, memory, objects, backends=()):
    local = agent.get_xfer_descs([(memory.ctypes.data + 100 * i, 100, 0) for i in range(2)], "DRAM")
    handle = agent.initialize_xfer(
        operation, local, objects.trim(), agent.name, backends=list(backends)
    )
    deadline, state = time.monotonic() + 30, agent.transfer(handle)
    while state == "PROC" and time.monotonic() < deadline:
        state = agent.check_xfer_state(handle)
    backend = agent.query_xfer_backend(handle)
    agent.release_xfer_handle(handle)
    return state, backend


@pytest.fixture
def cache():
    agent = nixl.nixl_agent("cache", nixl.nixl_agent_config(backends=[]))
    return agent, np.random.default_rng(1).integers(0, 256, 200, "uint8")


@pytest.mark.parametrize("by", ["parameters", "variables"])
def test_nixl_stores_and_finds_blobs(azurite, cache, env, by):
    (agent, memory), given = cache, {"connection_string": azurite.connection}
    with pytest.raises(nixl._bindings.nixlBackendError, match="no container is set"):
        agent.create_backend("AZURE_BLOB", given)
    given["container_name"] = CONTAINER
    if by == "variables":
        env.update({f"AZURE_STORAGE_{name.upper()}": value for name, value in given.items()})
        given = {"account_url": "https://127.0.0.1:1"}  # which a connection string overrides
    agent.create_backend("AZURE_BLOB", given | {"num_threads": "4"})
    assert agent.get_backend_mem_types("AZURE_BLOB") == ["DRAM_SEG", "OBJ_SEG"]
    agent.register_memory([(memory.ctypes.data, 200, 0, "")], "DRAM")
    objects = agent.register_memory([(0, 100, 1, f"m@1 {by}"), (0, 100, 77, "")], "OBJ")
    sent = memory.tobytes()

    assert move(agent, "WRITE", memory, objects) == ("DONE", "AZURE_BLOB")
    assert azurite.get(f"m@1 {by}") + azurite.get("77") == sent
    asked = [(0, 0, 0, "77"), (0, 0, 0, "absent")]
    assert agent.query_memory(asked, "AZURE_BLOB", mem_type="OBJ") == [{}, None]
    memory[:] = 0
    assert move(agent, "READ", memory, objects) == ("DONE", "AZURE_BLOB")
    assert memory.tobytes() == sent
    agent.deregister_memory(objects)


def test_with_both_stores_an_object_is_in_the_one_that_is_named(azurite, amazon, cache):
    agent, memory = cache
    agent.create_backend(
        "AZURE_BLOB", {"connection_string": azurite.connection, "container_name": CONTAINER}
    )
    agent.create_backend("OBJ", {})
    agent.register_memory([(memory.ctypes.data, 200, 0, "")], "DRAM")
    with pytest.raises(Exception, match="name the one"):
        agent.register_memory([(0, 100, 1, "both")], "OBJ")
    for device, store, other in ((10, "OBJ", "AZURE_BLOB"), (20, "AZURE_BLOB", "OBJ")):
        rows = [(0, 100, device + i, f"{store}{i}") for i in range(2)]
        objects = agent.register_memory(rows, "OBJ", backends=[store])
        assert move(agent, "WRITE", memory, objects) == ("DONE", store)
        with pytest.raises(Exception, match=f"registered with {store} alone"):
            move(agent, "WRITE", memory, objects, [other])
    assert set(amazon.objects) == {"OBJ0", "OBJ1"}
    assert azurite.get("AZURE_BLOB1") == memory[100:].tobytes()
