"""Ray's direct transport of tensors between actors."""

import os

import pytest
import ray
import torch
from ray.experimental import register_nixl_memory_pool
from ray.experimental.rdt.util import get_tensor_transport_manager as transport


@pytest.fixture(autouse=True, scope="module")
def _cluster():
    ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


@ray.remote(num_cpus=0, enable_tensor_transport=True)
class Actor:
    @ray.method(tensor_transport="nixl")
    def send(self, value):
        return value

    def give_back(self, value):
        return value

    def put(self, value):
        return [ray.put(value, _tensor_transport="nixl")]

    def get(self, references):
        return ray.get(references[0])

    def make_pool(self):
        register_nixl_memory_pool(1 << 22, torch.device("cpu"))


@pytest.fixture(scope="module")
def actors():
    return Actor.remote(), Actor.remote()


def assert_arrives(actors, tensors):
    sender, receiver = actors
    got = ray.get(receiver.give_back.remote(sender.send.remote(tensors)), timeout=120)
    assert len(got) == len(tensors) and all(map(torch.equal, got, tensors))


def test_many_objects(actors):
    for size in range(1, 40):
        assert_arrives(actors, [torch.randn(size * 1000), torch.arange(size)])


def test_views_of_one_tensor(actors):
    whole = torch.randn(8, 100)
    assert_arrives(actors, [whole[1:3], whole[2:7], whole])


def test_empty_tensors(actors):
    assert_arrives(actors, [torch.randn(10), torch.empty(0), torch.randn(3)])
    assert_arrives(actors, [torch.empty(0, 4)])


def test_memory_pool(actors):
    sender = Actor.remote()
    ray.get(sender.make_pool.remote())
    assert_arrives((sender, actors[1]), [torch.randn(1000), torch.arange(7)])


def test_a_dead_sender(actors, until):
    sender, receiver = Actor.remote(), actors[1]

    def describe(actor):
        actor.kept = [torch.ones(99)]
        return os.getpid(), transport("NIXL").extract_tensor_transport_metadata(
            "object", actor.kept
        )

    process, described = ray.get(sender.__ray_call__.remote(describe))
    ray.kill(sender)
    until(lambda: not os.path.exists(f"/proc/{process}/fd/0"))

    def fetch(_):
        manager = transport("NIXL")
        both = manager.get_communicator_metadata(None, None)
        return manager.recv_multiple_tensors("object", described, both)

    with pytest.raises(ray.exceptions.RayTaskError) as raised:
        ray.get(receiver.__ray_call__.remote(fetch), timeout=120)
    assert "nixlRemoteDisconnectError" in str(raised.value) and "may have died" in str(raised.value)
    assert_arrives(actors, [torch.ones(3)])
