"""Links and priorities, as Python shows them."""

import pytest
from prometheus import assert_promtool_accepts, eventually, samples
from two_hosts import two_hosts

import towline

START = """
import subprocess, towline, urllib.request
agent = towline.Agent(name)
cache = bytearray([fill]) * (8 << 20)
pages = agent.register(cache).pages(1 << 20)
"""
LINKS = """[tuple(link) for route in agent.read(pages, theirs).wait(30).explain()
            for link in route.links if link.state != "spare"]"""
SCRAPE = """urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
    f"http://127.0.0.1:{exporter.port}/metrics").read().decode()"""
PEER = 'far "one"'


def test_explain_and_the_metrics_show_each_link(build, tmp_path):
    with two_hosts(2) as (near, far):
        near(START, name="near", fill=1)
        far(START, name=PEER, fill=2)
        near("theirs = agent.attach(shared)", shared=far("pages.share()"))

        def links_when(condition):
            links = [towline.Link(*link) for link in near(LINKS)]
            return len(links) == 2 and condition(*links) and links

        links = eventually(lambda: links_when(lambda a, b: a.rate and b.rate))
        assert [(link.route, link.name, link.state) for link in links] == [
            ("tcp", "near to 10.203.0.2", "up"),
            ("tcp", "near1 to 10.203.1.2", "up"),
        ]
        assert near("set(cache)") == {2}
        far("subprocess.check_call(['ip', 'link', 'set', 'far1', 'down'])")
        up, down = eventually(lambda: links_when(lambda _, b: b.state == "down"))
        # Both ends of a veth pair lose the carrier, and either may notice first.
        assert down.failures == 1
        assert down.reason in ("its NIC has no carrier", "the peer's NIC has no carrier")
        assert near("[tuple(link) for link in agent.metrics().links[peer]]", peer=PEER)[1] == up

        # An agent's own series reach the page through its file in the directory.
        near("exporter = towline.Exporter(agent, '127.0.0.1:0', metrics_dir=at)", at=str(tmp_path))
        for page in near("agent.metrics_text()"), near(SCRAPE):
            assert_promtool_accepts(build, page)
            shown = {
                (key[0], dict(key[1:])["link"]): value
                for key, value in samples(page).items()
                if ("peer", r"far \"one\"") in key and key[0].startswith("towline_link_")
            }
            assert (shown["towline_link_up", up.name], shown["towline_link_up", down.name]) == (
                1,
                0,
            )
            assert shown["towline_link_bytes_total", up.name] == up.bytes > 0
            assert shown["towline_link_bytes_per_second", up.name] == up.rate
            assert shown["towline_link_failures_total", down.name] == 1


@pytest.mark.parametrize(
    ("first", "second"), [("normal", "urgent"), ("background", "normal"), ("normal", "background")]
)
def test_a_transfer_gets_past_one_of_another_priority(first, second):
    with towline.Agent("a") as agent:
        pages = agent.register(bytearray(4 << 20)).pages(1 << 20)
        endless = agent.read(pages[[0] * 10**6], pages[[1] * 10**6], priority=first)
        with endless:
            agent.write(pages[2:3], pages[3:], priority=second).wait(30)
            agent.write(pages[2:3], pages[3:], post=False).post(priority=second).wait(30)
            assert not endless.done()
        with pytest.raises(towline.InvalidError, match="'high' is none of normal, urgent"):
            endless.post(priority="high")
