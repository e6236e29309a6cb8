"""NVIDIA's nixl_ep beside the drop-in. Its kernels need a GPU, so this only loads it."""

import nixl_ep

import nixl


def test_it_loads_beside_an_agent():
    assert nixl.nixl_agent("a").get_agent_metadata()
    assert nixl_ep.Buffer.get_rdma_size_hint(128, 2048, 4, 16) > 128 * 2048
