#include "support/links.h"

#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>

static const char *const ends[] = {[NEAR] = "near", [FAR] = "far"};
static unsigned link_count, rates[LINKS_MAX];
static enum link_fault faults[LINKS_MAX];

static void TOW_PRINTF(2, 3) run_on(enum host host, const char *format, ...)
{
    char command[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof(command), format, arguments);
    va_end(arguments);
    host_run(host, command);
}

/* The bucket holds 4 ms, which is a tick of the kernel's clock. With much less, tbf takes apart
 * each large packet and needs a timer for every few, so that even plain TCP cannot fill the link.
 * The queue holds 50 ms, like a switch with deep buffers. Changing a bucket keeps the packets that
 * it has queued. */
static void shape(unsigned link, enum host host)
{
    unsigned megabits = rates[link] ? rates[link] : 100000;
    run_on(host, "tc qdisc replace dev %s%u root handle 1: tbf rate %umbit burst %lu latency 50ms",
           ends[host], link, megabits, tow_max(megabits * UINT64_C(500), 16384));
}

void links_make(unsigned count, const unsigned *megabits)
{
    assert_in_range(count, 1, LINKS_MAX);
    host_run(NEAR, "for name in $(ip -brief link show type veth | cut -d@ -f1); do "
                   "ip link delete $name 2>/dev/null || true; done");
    for (link_count = 0; link_count < count; link_count++) {
        unsigned i = link_count;
        run_on(NEAR, "ip link add near%u type veth peer name far%u netns $TOWLINE_TEST_NETNS", i,
               i);
        rates[i] = megabits[i];
        for (enum host host = NEAR; host <= FAR; host++) {
            run_on(host, "ip address add 10.204.%u.%d/24 dev %s%u; ip link set %s%u up", i,
                   host + 1, ends[host], i, ends[host], i);
            if (rates[i])
                shape(i, host);
        }
    }
}

void link_break(unsigned link, enum link_fault fault)
{
    assert_true(link < link_count);
    faults[link] = fault;
    if (fault == LINK_NO_CARRIER)
        run_on(FAR, "ip link set far%u down", link);
    for (enum host host = NEAR; fault != LINK_NO_CARRIER && host <= FAR; host++)
        run_on(host, "tc qdisc replace dev %s%u root %s", ends[host], link,
               fault == LINK_SILENT ? "handle 2: blackhole"
                                    : "handle 1: tbf rate 8bit burst 1600 limit 64m");
}

void link_mend(unsigned link)
{
    if (faults[link] == LINK_NO_CARRIER)
        run_on(FAR, "ip link set far%u up", link);
    for (enum host host = NEAR; faults[link] != LINK_NO_CARRIER && host <= FAR; host++)
        shape(link, host);
}

uint64_t link_bytes(unsigned link)
{
    char name[16];
    snprintf(name, sizeof(name), "near%u", link);
    return interface_bytes(name);
}

tow_link_info link_info(struct pair *pair, unsigned link)
{
    char start[16];
    snprintf(start, sizeof(start), "near%u to ", link);
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 1);
    tow_link_info found = {.state = TOW_LINK_DOWN}, one;
    for (size_t i = 0; tow_request_link(request, i, &one) == TOW_OK; i++) {
        if (strncmp(one.name, start, strlen(start)) == 0 && found.state != TOW_LINK_UP)
            found = one;
    }
    tow_request_release(request);
    return found;
}

struct wish {
    struct pair *pair;
    unsigned links;
};

/* The request is large enough to take every link, since only a link that has work is found down. */
static bool has_links(void *arg)
{
    const struct wish *wish = arg;
    struct pair *pair = wish->pair;
    size_t size = 256 * KIB;
    assert_ok(
        pair_move(pair, TOW_READ, pair->local + POOL - size, pair->remote + POOL - size, size));
    unsigned up = 0;
    for (unsigned i = 0; i < link_count; i++)
        up |= (unsigned)(link_info(pair, i).state == TOW_LINK_UP) << i;
    return up == wish->links;
}

void links_await(struct pair *pair, unsigned links)
{
    wait_until(has_links, &(struct wish){pair, links});
}

struct traffic {
    unsigned link;
    uint64_t bytes;
};

static bool has_carried(void *arg)
{
    const struct traffic *traffic = arg;
    return link_bytes(traffic->link) > traffic->bytes;
}

void link_post_onto(tow_request *request, unsigned link)
{
    struct traffic traffic = {link, link_bytes(link) + 64 * KIB};
    assert_pending(tow_request_post(request));
    wait_until(has_carried, &traffic);
}

void link_assert_returns(struct pair *pair, unsigned link, uint64_t failures, const char *reason)
{
    links_await(pair, 1u << !link);
    assert_true(link_info(pair, link).failures > failures);
    assert_contains(link_info(pair, link).reason, reason);
    link_mend(link);
    links_await(pair, 3);
}
