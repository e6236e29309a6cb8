/* Times transfers through NIXL's C API, and nothing else, on whichever libnixl_capi.so is found
 * first. It forks a target or makes a file, then answers each line "read|write BLOCKS BLOCK_SIZE
 * SEED" on standard input with the nanoseconds from post to done. With a
 * line that starts "post-" it is those of the post alone. compare.py drives it. */
#include <nixl_capi.h>

#include "base/util.h"
#include "cli/pool_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define POOL_SIZE (1024 * TOW_MIB)

struct options {
    uint64_t delay_us;
    bool spin;   /* no progress thread; each process is pinned and polls */
    bool pinned; /* each process, with all its threads, keeps to one core */
    bool shared; /* the pools are shared mappings */
    char *parameter;
    const char *path; /* the target is this file */
    bool direct;
};

struct side {
    nixl_capi_agent_t agent;
    struct pool pool;
    struct pool_file file;
    int channel; /* -1 if the target is the file */
};

struct sample {
    uint64_t blocks, block_size, seed;
};

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "bench_nixl_api: cannot %s\n", what);
        exit(1);
    }
}

#define MUST(call) require((call) == NIXL_CAPI_SUCCESS, #call)

static void pin(int nth)
{
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof(cpus), &cpus);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &cpus) && nth--)
            CPU_CLR(cpu, &cpus);
    }
    DIR *tasks = opendir("/proc/self/task");
    require(tasks, "list the threads");
    for (struct dirent *task; (task = readdir(tasks));)
        sched_setaffinity((pid_t)strtol(task->d_name, NULL, 10), sizeof(cpus), &cpus);
    closedir(tasks);
}

static void start(struct side *side, enum pool_owner owner, const struct options *options)
{
    if (options->spin)
        pin(owner == TARGET);
    int fd = options->shared ? memfd_create("pool", 0) : -1;
    require(!options->shared || ftruncate(fd, POOL_SIZE) == 0, "make shared memory");
    char *bytes = mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE,
                       options->shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
    require(bytes != MAP_FAILED, "map the pool");
    side->pool = (struct pool){bytes, POOL_SIZE, owner};
    pool_fill(&side->pool);

    nixl_capi_agent_config_t config = {.enable_prog_thread = !options->spin,
                                       .num_workers = 1,
                                       .pthr_delay_us = options->delay_us,
                                       .lthr_delay_us = 100000};
    nixl_capi_mem_list_t mems;
    nixl_capi_params_t params;
    nixl_capi_backend_t backend;
    nixl_capi_reg_dlist_t regions;
    MUST(nixl_capi_create_configured_agent(owner == TARGET ? "target" : "initiator", &config,
                                           &side->agent));
    const char *plugin = options->path ? "POSIX" : "UCX";
    MUST(nixl_capi_get_plugin_params(side->agent, plugin, &mems, &params));
    char *value = options->parameter, *key = strsep(&value, "=");
    if (value)
        MUST(nixl_capi_params_add(params, key, value));
    MUST(nixl_capi_create_backend(side->agent, plugin, params, &backend));
    MUST(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_DRAM, &regions));
    MUST(nixl_capi_reg_dlist_add_desc(regions, (uintptr_t)bytes, POOL_SIZE, 0, NULL, 0));
    MUST(nixl_capi_register_mem(side->agent, regions, NULL));
    if (options->pinned)
        pin(owner == TARGET);
    if (!options->path)
        return;
    fd = open(options->path, O_RDWR | O_CREAT, 0600);
    require(pool_file_adopt(&side->file, fd, POOL_SIZE, options->direct) == TOW_OK,
            "make the file");
    MUST(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_FILE, &regions));
    MUST(nixl_capi_reg_dlist_add_desc(regions, 0, POOL_SIZE, (uint64_t)side->file.fd, NULL, 0));
    MUST(nixl_capi_register_mem(side->agent, regions, NULL));
}

static bool check(const struct side *side, const struct sample *sample)
{
    struct picks picks;
    require(picks_create(&picks, POOL_SIZE, sample->blocks, sample->block_size, sample->seed) == 0,
            "pick");
    bool right = pool_check_and_restore(&side->pool, &picks);
    picks_destroy(&picks);
    return right;
}

static void serve(struct side *side, bool spin)
{
    void *metadata;
    size_t size;
    nixl_capi_notif_map_t map;
    MUST(nixl_capi_create_notif_map(&map));
    MUST(nixl_capi_get_local_md(side->agent, &metadata, &size));
    send(side->channel, metadata, size, 0);
    send(side->channel, &side->pool.bytes, sizeof(char *), 0);
    for (;;) {
        struct sample sample;
        for (int i = 0; spin && i < 1000; i++) /* this is what drives NIXL's progress */
            nixl_capi_get_notifs(side->agent, map, NULL);
        ssize_t got = recv(side->channel, &sample, sizeof(sample), spin ? MSG_DONTWAIT : 0);
        if (got == 0)
            return;
        if (got == sizeof(sample))
            send(side->channel, &(bool){check(side, &sample)}, sizeof(bool), 0);
    }
}

static uint64_t time_sample(const struct side *side, uint64_t remote_base, bool writes,
                            bool post_only, const struct sample *sample)
{
    struct picks picks;
    nixl_capi_xfer_dlist_t lists[TARGET + 1];
    nixl_capi_xfer_req_t request;
    require(picks_create(&picks, POOL_SIZE, sample->blocks, sample->block_size, sample->seed) == 0,
            "pick");
    for (int owner = INITIATOR; owner <= TARGET; owner++) {
        uint64_t base = owner == TARGET ? remote_base : (uintptr_t)side->pool.bytes;
        bool in_file = owner == TARGET && side->channel < 0;
        MUST(nixl_capi_create_xfer_dlist(in_file ? NIXL_CAPI_MEM_FILE : NIXL_CAPI_MEM_DRAM,
                                         &lists[owner]));
        for (uint64_t i = 0; i < picks.count; i++)
            MUST(nixl_capi_xfer_dlist_add_desc(lists[owner], base + picks.of[owner][i],
                                               picks.block_size,
                                               in_file ? (uint64_t)side->file.fd : 0));
    }
    MUST(nixl_capi_create_xfer_req(
        side->agent, writes ? NIXL_CAPI_XFER_OP_WRITE : NIXL_CAPI_XFER_OP_READ, lists[INITIATOR],
        lists[TARGET], side->channel < 0 ? "initiator" : "target", &request, NULL));
    uint64_t before = tow_now();
    nixl_capi_status_t status = nixl_capi_post_xfer_req(side->agent, request, NULL);
    uint64_t posted = tow_now();
    while (status == NIXL_CAPI_IN_PROG)
        status = nixl_capi_get_xfer_status(side->agent, request);
    uint64_t ns = (post_only ? posted : tow_now()) - before;
    require(status == NIXL_CAPI_SUCCESS, "transfer");

    bool right = !writes && check(side, sample);
    if (writes && side->channel < 0)
        right = pool_file_check_and_restore(&side->file, &picks);
    else if (writes && send(side->channel, sample, sizeof(*sample), 0) > 0)
        recv(side->channel, &right, sizeof(right), 0);
    require(right, "verify the bytes");
    MUST(nixl_capi_release_xfer_req(side->agent, request));
    MUST(nixl_capi_destroy_xfer_req(request));
    MUST(nixl_capi_destroy_xfer_dlist(lists[INITIATOR]));
    MUST(nixl_capi_destroy_xfer_dlist(lists[TARGET]));
    picks_destroy(&picks);
    return ns;
}

static uint64_t meet_target(const struct side *side)
{
    static char metadata[65536];
    char *name;
    uint64_t remote_base = 0;
    ssize_t size = recv(side->channel, metadata, sizeof(metadata), 0);
    require(size > 0 && recv(side->channel, &remote_base, sizeof(remote_base), 0) > 0,
            "meet the target");
    MUST(nixl_capi_load_remote_md(side->agent, metadata, (size_t)size, &name));
    return remote_base;
}

static void initiate(const struct side *side)
{
    char line[128];
    uint64_t remote_base = side->channel < 0 ? 0 : meet_target(side);
    while (fgets(line, sizeof(line), stdin)) {
        char *rest = line + strcspn(line, " ");
        struct sample sample = {.blocks = strtoull(rest, &rest, 10)};
        sample.block_size = strtoull(rest, &rest, 10);
        sample.seed = strtoull(rest, &rest, 10);
        printf("ns %lu\n",
               time_sample(side, remote_base, strstr(line, "write"), line[0] == 'p', &sample));
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    static const struct option known[] = {{"delay-us", required_argument, NULL, 'd'},
                                          {"parameter", required_argument, NULL, 'p'},
                                          {"pin", no_argument, NULL, 'n'},
                                          {"spin", no_argument, NULL, 's'},
                                          {"file", required_argument, NULL, 'f'},
                                          {"direct", no_argument, NULL, 'o'},
                                          {"shared", no_argument, NULL, 'm'},
                                          {NULL, 0, NULL, 0}};
    struct options options = {0};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        require(letter != '?', "understand the options");
        options.delay_us = letter == 'd' ? strtoull(optarg, NULL, 10) : options.delay_us;
        options.parameter = letter == 'p' ? optarg : options.parameter;
        options.spin |= letter == 's';
        options.pinned |= letter == 'n';
        options.shared |= letter == 'm';
        options.path = letter == 'f' ? optarg : options.path;
        options.direct |= letter == 'o';
    }
    int channel[2] = {-1, -1};
    require(options.path || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0, "make a channel");
    bool is_target = !options.path && fork() == 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct side side = {.channel = channel[is_target]};
    close(channel[!is_target]);
    start(&side, is_target ? TARGET : INITIATOR, &options);
    if (is_target)
        serve(&side, options.spin);
    else
        initiate(&side);
    _exit(0);
}
