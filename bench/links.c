/* usage: two_hosts.sh 4 bench_links [make MEGABITS...]
 * Times what a lost link and a bulk request cost other requests, on links of 400 Mbit/s, and checks
 * every byte. With "make" it only makes links of these rates, for links.py. */
#include "support/links.h"

#include "base/util.h"

#include <pthread.h>
#include <unistd.h>

#define PIECE (128 * KIB)

enum {
    ROUNDS = 15,
    PIECES = POOL / PIECE,
    SMALL_READS = 300
};

static const unsigned rates[] = {400, 400};
static char expected[POOL];

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *title, double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare);
    printf("%-62s%12.2f%12.2f\n", title, values[count / 2], values[count - 1]);
    fflush(stdout);
}

/* Puts new bytes in the source of the transfers that follow. */
static void stock(struct pair *pair, tow_direction direction)
{
    random_fill(expected, POOL);
    if (direction == TOW_READ)
        remote_poke(&pair->target, pair->remote, expected, POOL);
    else
        memcpy(pair->local, expected, POOL);
}

static void verify(struct pair *pair, size_t size)
{
    assert_memory_equal(pair->local, expected, size);
    assert_memory_equal(remote_peek(&pair->target, pair->remote, size), expected, size);
}

static tow_telemetry telemetry_of(tow_request *request)
{
    tow_telemetry telemetry = {.size = sizeof(telemetry)};
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_ok(tow_request_telemetry(request, &telemetry));
    return telemetry;
}

static double milliseconds_for(tow_request *request)
{
    tow_request_post(request);
    return (double)telemetry_of(request).transfer_ns / 1e6;
}

struct outage {
    unsigned link;
    enum link_fault fault;
    _Atomic uint64_t done_at;
};

static void *strike(void *arg)
{
    struct outage *outage = arg;
    usleep(20000);
    link_break(outage->link, outage->fault);
    outage->done_at = tow_now();
    return NULL;
}

/* Keeps 8 MiB of requests posted until well after the link has broken. Returns the longest time in
 * which the oldest of them did not end, though the other link may have served later ones. */
static double stall_under_load(struct pair *pair, tow_direction direction, struct outage *outage)
{
    tow_request *requests[PIECES];
    pthread_t striker;
    for (size_t i = 0; i < PIECES; i++) {
        requests[i] = pair_request(pair, direction, i * PIECE, i * PIECE, PIECE);
        tow_request_post(requests[i]);
    }
    assert_int_equal(pthread_create(&striker, NULL, strike, outage), 0);
    uint64_t longest = 0, last_end = tow_now();
    for (size_t i = 0, left = PIECES; left; i++) {
        tow_telemetry telemetry = telemetry_of(requests[i % PIECES]);
        uint64_t end = tow_max(last_end, telemetry.start_ns + telemetry.transfer_ns);
        longest = tow_max(longest, end - last_end);
        last_end = end;
        if (left == PIECES && (!outage->done_at || end < outage->done_at + 100 * TOW_MS))
            tow_request_post(requests[i % PIECES]);
        else
            left--;
    }
    pthread_join(striker, NULL);
    for (size_t i = 0; i < PIECES; i++)
        tow_request_release(requests[i]);
    verify(pair, POOL);
    return (double)longest / 1e6;
}

/* Breaks the link that has just carried a small request, and times the next. */
static double stall_when_idle(struct pair *pair, tow_direction direction, struct outage *outage)
{
    tow_request *request = pair_request(pair, direction, 0, 0, 4 * KIB);
    uint64_t before = link_info(pair, 1).bytes;
    milliseconds_for(request);
    outage->link = link_info(pair, 1).bytes > before;
    stock(pair, direction);
    link_break(outage->link, outage->fault);
    double took = milliseconds_for(request);
    tow_request_release(request);
    verify(pair, 4 * KIB);
    return took;
}

/* A round counts only if the request has met the broken link. */
static void time_stalls(struct pair *pair, enum link_fault fault, bool is_idle,
                        tow_direction direction)
{
    double stalls[ROUNDS];
    for (unsigned round = 0; round < ROUNDS;) {
        struct outage outage = {round % 2, fault};
        links_await(pair, 3);
        stock(pair, direction);
        stalls[round] = (is_idle ? stall_when_idle : stall_under_load)(pair, direction, &outage);
        round += link_info(pair, outage.link).state == TOW_LINK_DOWN;
        link_mend(outage.link);
    }
    char title[80];
    snprintf(title, sizeof(title), "Stall in ms: %s, %s, %s",
             direction == TOW_READ ? "READ" : "WRITE", is_idle ? "idle" : "in mid-request",
             fault == LINK_SILENT ? "packets vanish" : "the carrier drops");
    report(title, stalls, ROUNDS);
}

static void time_small_reads(struct pair *pair, const char *title)
{
    double times[SMALL_READS];
    tow_request *small = pair_request(pair, TOW_READ, POOL / 2, POOL / 2, 4 * KIB);
    for (size_t i = 0; i < SMALL_READS; i++) {
        usleep((useconds_t)random_below(10000));
        memset(pair->local + POOL / 2, 0, 4 * KIB);
        times[i] = milliseconds_for(small);
        assert_memory_equal(pair->local + POOL / 2, expected + POOL / 2, 4 * KIB);
    }
    tow_request_release(small);
    report(title, times, SMALL_READS);
}

static void time_passing(struct pair *pair)
{
    stock(pair, TOW_READ);
    assert_ok(tow_peer_connect(pair->agent, pair->peer));
    time_small_reads(pair, "A 4 KiB READ on an idle link, in ms");
    tow_request *bulk = pair_endless(pair, TOW_READ, POOL / 2);
    assert_pending(tow_request_post(bulk));
    time_small_reads(pair, "A 4 KiB READ behind a bulk READ, in ms");
    assert_pending(tow_request_status(bulk));
    assert_ok(tow_request_cancel(bulk));
    tow_request_release(bulk);
    verify(pair, POOL / 2);
}

static double mean_over_last(struct pair *pair)
{
    enum {
        COUNT = 32
    };
    tow_request *requests[COUNT];
    size_t size = POOL / COUNT;
    stock(pair, TOW_READ);
    for (size_t i = 0; i < COUNT; i++)
        requests[i] = pair_request(pair, TOW_READ, i * size, i * size, size);
    uint64_t start = tow_now(), sum = 0, last = 0;
    for (size_t i = 0; i < COUNT; i++)
        tow_request_post(requests[i]);
    for (size_t i = 0; i < COUNT; i++) {
        tow_telemetry telemetry = telemetry_of(requests[i]);
        uint64_t took = telemetry.start_ns + telemetry.transfer_ns - start;
        sum += took;
        last = tow_max(last, took);
        tow_request_release(requests[i]);
    }
    verify(pair, POOL);
    return (double)sum / COUNT / (double)last;
}

static void time_order(struct pair *pair, const char *title)
{
    double ratios[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++)
        ratios[round] = mean_over_last(pair);
    report(title, ratios, ROUNDS);
}

int main(int argc, char **argv)
{
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* or a failed assertion would print nothing */
    hosts_main(argc, argv);
    if (argc > 2 && strcmp(argv[1], "make") == 0) {
        unsigned megabits[LINKS_MAX] = {0};
        for (int i = 2; i < argc && i < 2 + LINKS_MAX; i++)
            megabits[i - 2] = (unsigned)strtoul(argv[i], NULL, 10);
        links_make((unsigned)argc - 2, megabits);
        return 0;
    }
    unsetenv("UCX_NET_DEVICES");
    assert_ok(tow_log_set_level("error"));
    printf("\n%-62s%12s%12s\n", "", "Median", "Worst");
    links_make(1, rates);
    struct pair *pair = pair_open(NULL);
    time_passing(pair);
    time_order(pair, "32 equal READs on one link: mean time over last");
    pair_teardown((void **)&pair);

    links_make(2, rates);
    pair = pair_open(NULL);
    time_order(pair, "32 equal READs on two links: mean time over last");
    for (unsigned i = 0; i < 8; i++)
        time_stalls(pair, i & 4 ? LINK_SILENT : LINK_NO_CARRIER, i & 2,
                    i & 1 ? TOW_WRITE : TOW_READ);
    return pair_teardown((void **)&pair);
}
