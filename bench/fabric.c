/* The route fabric against a plain loop of libfabric's puts or gets, on the same provider and the
 * same scattered blocks between the same two processes. Exits with 1 if large blocks miss their
 * target.
 *
 * The loop has all that makes it fast: no locks, nothing to wait on, both sides spinning, and only
 * its last put asking for delivery, which the provider tcp allows since it keeps their order. Its
 * best window counts. */
#include "median.h"

#include "backends/fabric/library.h"
#include "cli/pool.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define POOL (1024 * TOW_MIB)
#define LARGE TOW_MIB
#define TARGET_RATIO 0.9

enum {
    SAMPLES = 21,
    KEY = 1,
    TOWLINE = 0 /* in place of a window */
};

static const unsigned windows[] = {TOWLINE, 2, 8, 64};

struct round {
    unsigned window;
    tow_direction direction;
    uint64_t count, size, seed;
};

/* The two processes share it. The target's blob follows. */
static struct board {
    atomic_bool is_over; /* the loop has ended, so its target can stop spinning */
    struct round round;
    uint64_t address;
    char name[64];
    size_t blob_size;
    char blob[];
} * board;

/* Each process has its own. */
static struct {
    struct pool pool;
    tow_agent *agent;
    struct fid_ep *ep;
    struct fid_av *av;
    struct fid_cq *cq;
    fi_addr_t peer;
    int to_other, from_other;
} side;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s has failed; the last error was: %s\n", what, tow_last_error());
    _exit(2);
}

#define REQUIRE(condition) require(condition, #condition)

static void tell(char word)
{
    REQUIRE(write(side.to_other, &word, 1) == 1);
}

/* 0 once the other process has ended. */
static char listen_to_other(void)
{
    char word = 0;
    REQUIRE(read(side.from_other, &word, 1) >= 0);
    return word;
}

static void open_loop(void)
{
    struct fi_info *hints = tow_fi.dupinfo(NULL), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_mr *memory;
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    REQUIRE(tow_fi.getinfo(tow_fi.api, "127.0.0.1", NULL, FI_SOURCE, hints, &info) == 0);
    REQUIRE(tow_fi.fabric(info->fabric_attr, &fabric, NULL) == 0);
    REQUIRE(fi_domain(fabric, info, &domain, NULL) == 0);
    REQUIRE(fi_av_open(domain, &(struct fi_av_attr){FI_AV_TABLE}, &side.av, NULL) == 0);
    REQUIRE(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &side.cq,
                       NULL) == 0);
    REQUIRE(fi_endpoint(domain, info, &side.ep, NULL) == 0);
    REQUIRE(fi_ep_bind(side.ep, &side.av->fid, 0) == 0);
    REQUIRE(fi_ep_bind(side.ep, &side.cq->fid, FI_TRANSMIT | FI_RECV) == 0);
    REQUIRE(fi_enable(side.ep) == 0);
    REQUIRE(fi_mr_reg(domain, side.pool.bytes, POOL, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
                      &memory, NULL) == 0);
}

static void start(enum pool_owner owner)
{
    const tow_setting settings[] = {{"routes", "fabric"}, {"bind", "127.0.0.1"}, {0}};
    REQUIRE(pool_create(&side.pool, POOL, owner, false) == TOW_OK);
    REQUIRE(tow_agent_create(owner == TARGET ? "target" : "initiator", settings, &side.agent) ==
            TOW_OK);
    REQUIRE(tow_register(side.agent, side.pool.bytes, POOL, 0) == TOW_OK);
    open_loop();
}

static unsigned take_completions(void)
{
    struct fi_cq_entry entries[64];
    ssize_t count = fi_cq_read(side.cq, entries, TOW_COUNT(entries));
    REQUIRE(count > 0 || count == -FI_EAGAIN);
    return count > 0 ? (unsigned)count : 0;
}

static struct picks picks_of(const struct round *round)
{
    struct picks picks;
    REQUIRE(picks_create(&picks, POOL, round->count, round->size, round->seed) == TOW_OK);
    return picks;
}

static void be_target(void)
{
    tow_bytes blob;
    start(TARGET);
    REQUIRE(tow_metadata_export(side.agent, &blob) == TOW_OK);
    REQUIRE(fi_getname(&side.ep->fid, board->name, &(size_t){sizeof(board->name)}) == 0);
    memcpy(board->blob, blob.data, board->blob_size = blob.size);
    board->address = (uintptr_t)side.pool.bytes;
    tell('.');
    for (char order; (order = listen_to_other());) {
        while (order == 's' && !board->is_over)
            take_completions();
        if (order != 'c')
            continue;
        struct picks picks = picks_of(&board->round);
        tell(pool_check_and_restore(&side.pool, &picks) ? 'y' : 'n');
        picks_destroy(&picks);
    }
}

static ssize_t post(const struct round *round, const struct picks *picks, uint64_t i)
{
    const struct iovec local = {side.pool.bytes + picks->of[INITIATOR][i], round->size};
    const struct fi_rma_iov remote = {picks->of[TARGET][i], round->size, KEY};
    const struct fi_msg_rma message = {&local, NULL, 1, side.peer, &remote, 1};
    if (round->direction == TOW_READ)
        return fi_readmsg(side.ep, &message, FI_COMPLETION);
    return fi_writemsg(side.ep, &message,
                       FI_COMPLETION |
                           (i + 1 == round->count ? FI_DELIVERY_COMPLETE : FI_INJECT_COMPLETE));
}

static uint64_t time_loop(const struct round *round, const struct picks *picks)
{
    board->is_over = false;
    tell('s');
    usleep(1000);
    uint64_t began = tow_now();
    for (uint64_t posted = 0, done = 0; done < round->count; done += take_completions()) {
        ssize_t result = 0;
        while (posted < round->count && posted - done < round->window &&
               (result = post(round, picks, posted)) == 0)
            posted++;
        REQUIRE(result == 0 || result == -FI_EAGAIN);
    }
    uint64_t took = tow_now() - began;
    board->is_over = true;
    return took;
}

static uint64_t time_towline(const struct round *round, const struct picks *picks)
{
    tow_list *lists[TARGET + 1];
    tow_request *request;
    for (int owner = INITIATOR; owner <= TARGET; owner++) {
        uint64_t base = owner == TARGET ? board->address : (uintptr_t)side.pool.bytes;
        REQUIRE(tow_list_create(TOW_MEM_HOST, &lists[owner]) == TOW_OK);
        for (uint64_t i = 0; i < round->count; i++)
            REQUIRE(tow_list_add(lists[owner], base + picks->of[owner][i], round->size, 0) ==
                    TOW_OK);
    }
    REQUIRE(tow_request_create(side.agent, round->direction, lists[INITIATOR], "target",
                               lists[TARGET], 0, &request) == TOW_OK);
    uint64_t began = tow_now();
    REQUIRE(tow_request_post(request) >= 0 && tow_request_wait(request, TOW_FOREVER) == TOW_OK);
    uint64_t took = tow_now() - began;
    tow_request_release(request);
    tow_list_destroy(lists[INITIATOR]);
    tow_list_destroy(lists[TARGET]);
    return took;
}

static uint64_t time_round(const struct round *round)
{
    struct picks picks = picks_of(round);
    board->round = *round;
    uint64_t took =
        round->window == TOWLINE ? time_towline(round, &picks) : time_loop(round, &picks);
    tell('c');
    bool has_written = listen_to_other() == 'y',
         has_read = pool_check_and_restore(&side.pool, &picks);
    require(round->direction == TOW_READ ? has_read : has_written, "the check of the bytes");
    picks_destroy(&picks);
    return took;
}

/* Returns Towline's rate over the loop's. */
static double compare(tow_direction direction, uint64_t count, uint64_t size)
{
    uint64_t samples[TOW_COUNT(windows)][SAMPLES], best = UINT64_MAX;
    for (unsigned i = 0; i <= SAMPLES; i++) { /* the first is overwritten, having warmed up */
        for (size_t turn = 0; turn < TOW_COUNT(windows); turn++) {
            size_t way = (turn + i) % TOW_COUNT(windows);
            samples[way][i % SAMPLES] =
                time_round(&(struct round){windows[way], direction, count, size, i + 1});
        }
    }
    unsigned window = 0;
    for (size_t way = 1; way < TOW_COUNT(windows); way++) {
        uint64_t median = median_of(samples[way], SAMPLES);
        window = median < best ? windows[way] : window;
        best = tow_min(best, median);
    }
    double bytes = (double)(count * size), ours = (double)median_of(samples[0], SAMPLES);
    printf("%-6s %5lu x %5lu KiB  %7.2f  %7.2f  %6u  %5.2f\n",
           direction == TOW_READ ? "READ" : "WRITE", count, size / TOW_KIB, bytes / ours,
           bytes / (double)best, window, (double)best / ours);
    return (double)best / ours;
}

static bool be_initiator(void)
{
    static const uint64_t shapes[][2] = {{16, 16 * TOW_MIB}, {256, TOW_MIB}, {4096, 32 * TOW_KIB}};
    start(INITIATOR);
    REQUIRE(listen_to_other());
    REQUIRE(tow_peer_load(side.agent, board->blob, board->blob_size, NULL) == TOW_OK);
    REQUIRE(fi_av_insert(side.av, board->name, 1, &side.peer, 0, NULL) == 1);
    printf("libfabric %u.%u, provider tcp; GB/s, medians of %d\n%-25s %7s  %7s  %6s  %5s\n",
           FI_MAJOR(tow_fi.version()), FI_MINOR(tow_fi.version()), SAMPLES, "", "Towline", "loop",
           "window", "ratio");
    bool is_met = true;
    for (size_t i = 0; i < TOW_COUNT(shapes); i++) {
        for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++)
            is_met &= compare(direction, shapes[i][0], shapes[i][1]) >= TARGET_RATIO ||
                      shapes[i][1] < LARGE;
    }
    return is_met;
}

int main(void)
{
    int down[2], up[2];
    setenv("FI_PROVIDER", "tcp", 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    board = mmap(NULL, TOW_MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(board != MAP_FAILED && pipe(down) == 0 && pipe(up) == 0);
    pid_t child = fork();
    side.to_other = child ? down[1] : up[1];
    side.from_other = child ? up[0] : down[0];
    close(child ? up[1] : down[1]);
    if (!child) {
        be_target();
        _exit(0);
    }
    bool is_met = be_initiator();
    tow_agent_destroy(side.agent);
    close(side.to_other);
    waitpid(child, NULL, 0);
    return !is_met;
}
