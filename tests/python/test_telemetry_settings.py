"""Each spelling of a NIXL_TELEMETRY_* setting means to Towline what it means to NVIDIA's NIXL."""

import sys
from contextlib import ExitStack

import pytest
from other_process import Other
from prometheus import eventually, free_port, samples, scrape

# Makes one agent under the variables `more`, in place of the one before.
AGENT = """
import gc, os, nixl, numpy as np
agent = None
gc.collect()
for name in [name for name in os.environ if name.startswith("NIXL_TELEMETRY_")]:
    del os.environ[name]
os.environ.update({"NIXL_TELEMETRY_" + key: value for key, value in more.items()},
                  LOCAL_RANK="5", OTHER_RANK="x 7")
agent = nixl.nixl_agent("a", nixl.nixl_agent_config(backends=["POSIX"]))
array = np.zeros(1000)
agent.register_memory([(array.ctypes.data, array.nbytes, 0, "")], "DRAM")
"""


@pytest.fixture(scope="module")
def both(nixl_python):
    """Towline and NIXL."""
    with ExitStack() as stack:
        processes = [stack.enter_context(Other(python)) for python in (sys.executable, nixl_python)]
        for process in processes:
            stack.callback(process.kill)
        yield processes


def start(process, directory, **more):
    port = free_port()
    usual = {"ENABLE": "y", "EXPORTER": "prometheus_mp", "MULTIPROC_DIR": str(directory)}
    usual |= {"PROMETHEUS_LOCAL": "y", "PROMETHEUS_PORT": "{}"}
    process(AGENT, more={key: text.format(port) for key, text in (usual | more).items()})
    return port


def registered(port):
    """NIXL's series, once they show the registration."""
    found = {
        tuple(part for part in key if part[0] not in ("pid", "agent_instance")): value
        for key, value in samples(scrape(port)).items()
        if key[0].startswith("agent_")
    }
    return found if sum(found.values()) == 16000 else None


@pytest.mark.parametrize(
    "more",
    [
        {"ENABLE": "ENABLE", "PROMETHEUS_LOCAL": "On", "PROMETHEUS_PORT": "{:#x}"},
        {"PROMETHEUS_PORT": "00{}", "RUN_INTERVAL": "0X1a", "BUFFER_SIZE": "0x10"},
        {"RUN_INTERVAL": "0", "MP_STALE_TTL": "18446744073709551615"},
        {"MP_STALE_TTL": "0xffffffffffffffff", "DIR": "/not/used"},
        {"RANK_ENV": "OTHER_RANK", "ENABLED_METRICS": " ,\t, "},
        {"RANK_ENV": "", "ENABLED_METRICS": "", "HISTOGRAM_BUCKETS_US": ""},
        {"RANK_ENV": "NOT_SET", "HISTOGRAM_BUCKETS_US": " .5,+1e1 ,\t0x20,1.25E2,1000.,1e7"},
        {"EXPORTER": "prometheus", "MP_STALE_TTL": "not used", "PROMETHEUS_PORT": "{:#X}"},
    ],
    ids=str,
)
def test_a_spelling_gives_the_same_series(both, tmp_path, more):
    pages = []
    for index, process in enumerate(both):
        port = start(process, tmp_path / str(index), **more)
        pages.append(eventually(lambda port=port: registered(port)))
    assert pages[0] == pages[1]


def test_only_commas_part_the_patterns(both, tmp_path):
    patterns = f"{'x' * 300},agent_tx_* agent_rx_*,agent_xfer_time;*,,\vagent_memory_[;r]eg* "
    ours, theirs = (
        eventually(lambda port=port: registered(port))
        for port in [
            start(process, tmp_path / str(index), ENABLED_METRICS=patterns)
            for index, process in enumerate(both)
        ]
    )
    assert ours == {key: value for key, value in theirs.items() if value}


@pytest.mark.parametrize(
    "more",
    [
        {"EXPORTER": "NOP", "HISTOGRAM_BUCKETS_US": "2,1", "PROMETHEUS_PORT": "none"},
        {"EXPORTER": "", "HISTOGRAM_BUCKETS_US": "none"},
        {"ENABLE": "Disable", "RUN_INTERVAL": "none"},
    ],
    ids=str,
)
def test_settings_that_are_not_in_use_are_not_read(both, tmp_path, more):
    for process in both:
        start(process, tmp_path / "unused", **more)
    assert not (tmp_path / "unused").exists()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("PROMETHEUS_PORT", "0x10000", "PROMETHEUS_PORT"),
        ("MP_STALE_TTL", "-1", "MP_STALE_TTL"),
        ("RUN_INTERVAL", "0x", "RUN_INTERVAL"),
        ("HISTOGRAM_BUCKETS_US", "2,1", "must rise"),
        ("HISTOGRAM_BUCKETS_US", "1,inf", '"inf'),
    ],
)
def test_what_nixl_refuses_is_refused(both, tmp_path, name, text, words):
    for process, cause in zip(both, (words, "Error"), strict=True):
        with pytest.raises(AssertionError, match=cause):
            start(process, tmp_path, **{name: text})


def test_bounds_that_do_not_fit_are_rounded_or_thinned(both, tmp_path):
    def bounds(text):
        port = start(both[0], tmp_path, EXPORTER="prometheus", HISTOGRAM_BUCKETS_US=text)
        keys = [key for key in registered(port) if key[0] == "agent_xfer_time_us_bucket"]
        return [float(dict(key[1:])["le"]) for key in keys][:-1]

    assert bounds("0.0001,0.0002,33.33333,1e22,1e23") == [0.001, 33.333, 1e15]
    assert bounds(",".join(map(str, range(1, 64)))) == list(range(1, 64, 2))


def test_without_a_directory_the_rank_that_gets_the_port_is_exported(both, tmp_path):
    assert registered(start(both[0], tmp_path, MULTIPROC_DIR=""))
