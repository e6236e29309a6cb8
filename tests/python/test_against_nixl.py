"""Our nixl beside NVIDIA's, each in its own venv."""

from pathlib import Path

import pytest
from other_process import Other

PROBE = (Path(__file__).parent / "nixl_probe.py").read_text()


@pytest.fixture(scope="module")
def both(nixl_python):
    with Other() as ours, Other(nixl_python) as theirs:
        ours(PROBE)
        theirs(PROBE)
        assert "towline" in ours("version('nixl')") and "towline" not in theirs("version('nixl')")
        yield ours, theirs
        theirs.kill()  # it can crash while exiting


def test_every_public_name_signature_and_default(both):
    ours, theirs = (side("surface()") for side in both)
    assert len(theirs) > 300
    assert {name: ours.get(name) for name in theirs} == theirs


def test_scripted_calls_give_the_same_results_and_exceptions(both):
    ours, theirs = (side("run_script()") for side in both)
    assert len(theirs) > 100
    assert [(mine, nixls) for mine, nixls in zip(ours, theirs, strict=True) if mine != nixls] == []


@pytest.mark.parametrize(
    "descs",
    [
        "B.nixlXferDList(B.VRAM_SEG, [(1, 2, 3), (2**64 - 1, 5, 6)])",
        "B.nixlRegDList(B.FILE_SEG, [(1, 2, 3, b'a\\0|b'), (4, 5, 6, '')])",
        "B.nixlXferDList(B.DRAM_SEG)",
        "B.nixlRegDList(B.OBJ_SEG)",
    ],
)
def test_each_reads_the_others_serialised_lists(both, descs):
    assert len({side(f"{descs}.__getstate__()") for side in both}) == 1
    for writer, reader in (both, both[::-1]):
        data = writer(f"nixl.nixl_agent.get_serialized_descs(None, {descs})")
        assert reader(f"nixl.nixl_agent('r').deserialize_descs(data) == {descs}", data=data)
