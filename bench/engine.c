/* The engine's figures other than throughput: scaling, memory, idleness and unpolled progress.
 * Prints each beside its target, and exits with 1 if one is missed. */
#include "median.h"
#include "towline/towline.h"

#include "base/util.h"

#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define POOL (1024 * TOW_MIB)
#define BLOCK (4 * TOW_KIB)
#define BLOCKS (POOL / BLOCK)

enum {
    SAMPLES = 21,
    FEW = 10000
};

struct bench {
    tow_agent *agent;
    char *pool;
    uint64_t remote;
    pid_t target;
    int channel;
    tow_prepared *here, *there;
    uint32_t indices[2][BLOCKS / 2];
};

static bool missed;

static void check(tow_status status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", tow_last_error());
        exit(2);
    }
}

static void report(const char *route, const char *what, double value, const char *unit, double most)
{
    printf("%-5s %-44s %10.4g %-4s (at most %g)%s\n", route, what, value, unit, most,
           value <= most ? "" : "  MISSED");
    missed |= value > most;
}

static void start(struct bench *bench, const char *name, const char *route)
{
    tow_setting settings[] = {{"routes", route}, {"bind", "127.0.0.1"}, {NULL, NULL}};
    check(tow_agent_create(name, settings, &bench->agent));
    if (strcmp(route, "map") == 0)
        check(tow_alloc(POOL, (void **)&bench->pool));
    else
        bench->pool = mmap(NULL, POOL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(tow_register(bench->agent, bench->pool, POOL, 0));
    for (uint64_t i = 0; i < POOL / sizeof(i); i++)
        ((uint64_t *)bench->pool)[i] = i;
}

static void serve(struct bench *bench, const char *route)
{
    tow_bytes metadata;
    start(bench, "target", route);
    check(tow_metadata_export(bench->agent, &metadata));
    send(bench->channel, metadata.data, metadata.size, 0);
    send(bench->channel, &(uint64_t){(uintptr_t)bench->pool}, sizeof(uint64_t), 0);
    recv(bench->channel, &(char){0}, 1, 0);
    _exit(0);
}

static tow_prepared *prepare(struct bench *bench, const char *peer, uint64_t address,
                             uint64_t length, uint64_t count)
{
    tow_list *list;
    tow_prepared *prepared;
    check(tow_list_create(TOW_MEM_HOST, &list));
    for (uint64_t i = 0; i < count; i++)
        check(tow_list_add(list, address + i * 2 * length, length, 0));
    check(tow_prepare(bench->agent, peer, list, &prepared));
    tow_list_destroy(list);
    return prepared;
}

static void pick(struct bench *bench, size_t count)
{
    for (size_t side = 0; side < 2; side++) {
        uint32_t *indices = bench->indices[side];
        for (size_t i = 0; i < count; i++) {
            size_t other = i + (size_t)random() % (BLOCKS / 2 - i);
            uint32_t index = indices[other];
            indices[other] = indices[i];
            indices[i] = index;
        }
    }
}

static void verify(const struct bench *bench, size_t count)
{
    uint64_t words = BLOCK / sizeof(uint64_t), wrong = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t *block = (uint64_t *)bench->pool + 2 * words * bench->indices[0][i];
        for (uint64_t k = 0; k < words; k++)
            wrong |= block[k] ^ (2 * words * bench->indices[1][i] + k);
    }
    if (wrong) {
        fprintf(stderr, "the bytes are wrong\n");
        exit(2);
    }
}

/* From making a READ of fresh random blocks to its end. */
static uint64_t time_read(struct bench *bench, size_t count, bool polling)
{
    tow_request *request;
    pick(bench, count);
    tow_agent_clear_fd(bench->agent);
    uint64_t before = tow_now();
    check(tow_request_select(TOW_READ, bench->here, bench->indices[0], bench->there,
                             bench->indices[1], count, 0, &request));
    check(tow_request_post(request));
    if (polling)
        check(tow_request_wait(request, TOW_FOREVER));
    else
        poll(&(struct pollfd){tow_agent_fd(bench->agent), POLLIN, 0}, 1, 10000);
    uint64_t ns = tow_now() - before;
    verify(bench, count);
    tow_request_release(request);
    return ns;
}

static double median(uint64_t *samples)
{
    return (double)median_of(samples, SAMPLES);
}

static double cpu_seconds(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    clock_getcpuclockid(pid, &clock);
    clock_gettime(clock, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static double heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
}

static void measure(struct bench *bench, const char *route)
{
    uint64_t few[SAMPLES], many[SAMPLES], unpolled[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        few[i] = time_read(bench, FEW, true);
        many[i] = time_read(bench, 10 * (size_t)FEW, true);
        unpolled[i] = time_read(bench, FEW, false);
    }
    report(route, "time for 100,000 blocks over that for 10,000", median(many) / median(few), "x",
           11);
    report(route, "time when nobody polls over that when polled", median(unpolled) / median(few),
           "x", 2);

    double before = heap_bytes();
    tow_prepared *huge = prepare(bench, "target", bench->remote, 64, 8000000);
    report(route, "memory for 8 million prepared blocks", (heap_bytes() - before) / 1024, "KiB",
           1024);
    tow_prepared_release(huge);

    before = cpu_seconds(getpid()) + cpu_seconds(bench->target);
    sleep(3);
    double used = cpu_seconds(getpid()) + cpu_seconds(bench->target) - before;
    report(route, "share of a core for two connected idle agents", used / 3 * 100, "%", 0.1);
}

static void run(struct bench *bench, const char *route)
{
    int channel[2];
    char metadata[4096];
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel);
    bench->target = fork();
    bench->channel = channel[bench->target != 0];
    close(channel[bench->target == 0]);
    if (bench->target == 0)
        serve(bench, route);
    start(bench, "initiator", route);
    ssize_t size = recv(bench->channel, metadata, sizeof(metadata), 0);
    recv(bench->channel, &bench->remote, sizeof(bench->remote), 0);
    check(tow_peer_load(bench->agent, metadata, size > 0 ? (size_t)size : 0, NULL));
    bench->here = prepare(bench, NULL, (uintptr_t)bench->pool, BLOCK, BLOCKS / 2);
    bench->there = prepare(bench, "target", bench->remote, BLOCK, BLOCKS / 2);
    measure(bench, route);

    tow_prepared_release(bench->here);
    tow_prepared_release(bench->there);
    tow_agent_destroy(bench->agent);
    if (tow_free(bench->pool) != TOW_OK)
        munmap(bench->pool, POOL);
    close(bench->channel);
    waitpid(bench->target, NULL, 0);
}

int main(void)
{
    static struct bench bench;
    const char *routes[] = {"map", "auto", "tcp"};
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (uint32_t i = 0; i < BLOCKS / 2; i++)
        bench.indices[0][i] = bench.indices[1][i] = i;
    for (size_t i = 0; i < TOW_COUNT(routes); i++)
        run(&bench, routes[i]);
    return missed;
}
