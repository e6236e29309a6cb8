/* Times work through NIXL's C API, and nothing else, on whichever libnixl_capi.so is found first.
 * It forks a target or makes a file, then answers each line "KIND BLOCKS BLOCK_SIZE SEED" on
 * standard input with the nanoseconds that passed and those that both processes spent on a CPU.
 *
 * "read" and "write" are timed from post to done. With "post-" in front only the post is, and with
 * "repeat-" it is the median of many posts. "pause-" is that with a millisecond between them.
 * nixl_calls.c has the rest, and compare.py drives it.
 * With "--gpu plain" or "--gpu virtual" the pools are on GPU 0, for tests/gpu/kit/compare.sh.
 * With "--far" the target is on the far host of tests/two_hosts.sh, for links.py. */
#include "median.h"
#include "nixl_side.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    REPEATS = 501,
    PAUSES = 21
};

struct times {
    uint64_t ns, cpu_ns;
};

struct sample {
    uint64_t blocks, block_size, seed;
};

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

static nixl_capi_mem_type_t pool_type(const struct side *side)
{
    return side->pool.gpu ? NIXL_CAPI_MEM_VRAM : NIXL_CAPI_MEM_DRAM;
}

static uint64_t pool_base(const struct side *side)
{
    return side->pool.gpu ? side->pool.gpu : (uintptr_t)side->pool.bytes;
}

static void start(struct side *side, enum pool_owner owner, const struct options *options)
{
    if (options->spin)
        pin(owner == TARGET);
    uint64_t size = options->pool_size;
    bool given = options->pool && owner == INITIATOR, shared = given || options->shared;
    int fd = given    ? open(options->pool, O_RDWR)
             : shared ? memfd_create("pool", MFD_ALLOW_SEALING)
                      : -1;
    require(!shared || ftruncate(fd, (off_t)size) == 0, "make shared memory");
    require(!options->sealed || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0, "seal it");
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
    require(bytes != MAP_FAILED, "map the pool");
    side->pool = (struct pool){bytes, size, owner};
    pool_fill(&side->pool);
    if (options->gpu)
        gpu_pool_create(&side->pool, options->gpu);

    nixl_capi_reg_dlist_t regions;
    side->agent = make_agent(owner == TARGET ? "target" : "initiator", options);
    MUST(nixl_capi_create_reg_dlist(pool_type(side), &regions));
    MUST(nixl_capi_reg_dlist_add_desc(regions, pool_base(side), size, 0, NULL, 0));
    MUST(nixl_capi_register_mem(side->agent, regions, NULL));
    if (options->pinned)
        pin(owner == TARGET);
    if (!options->path)
        return;
    fd = open(options->path, O_RDWR | O_CREAT, 0600);
    require(pool_file_adopt(&side->file, fd, size, options->direct) == TOW_OK, "make the file");
    MUST(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_FILE, &regions));
    MUST(nixl_capi_reg_dlist_add_desc(regions, 0, size, (uint64_t)side->file.fd, NULL, 0));
    MUST(nixl_capi_register_mem(side->agent, regions, NULL));
}

static bool check(const struct side *side, const struct sample *sample)
{
    struct picks picks;
    require(picks_create(&picks, side->pool.size, sample->blocks, sample->block_size,
                         sample->seed) == 0,
            "pick");
    bool right = side->pool.gpu ? gpu_pool_check_and_restore(&side->pool, &picks)
                                : pool_check_and_restore(&side->pool, &picks);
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
    send(side->channel, &(uint64_t){pool_base(side)}, sizeof(uint64_t), 0);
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

/* The kernel counts a thread that runs on another core in ticks, so only sums of this are exact. */
static uint64_t cpu_ns(const struct side *side)
{
    struct timespec ours, theirs = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &ours);
    if (side->channel >= 0)
        clock_gettime(side->remote_clock, &theirs);
    return (uint64_t)(ours.tv_sec + theirs.tv_sec) * 1000 * TOW_MS +
           (uint64_t)(ours.tv_nsec + theirs.tv_nsec);
}

static struct times time_posts(const struct side *side, nixl_capi_xfer_req_t request,
                               const char *kind)
{
    uint64_t ns[REPEATS], cpu_before = cpu_ns(side);
    bool pauses = strstr(kind, "pause-");
    size_t count = strstr(kind, "repeat-") ? REPEATS : pauses ? PAUSES : 1;
    bool post_only = strstr(kind, "post-");
    for (size_t i = 0; i < count; i++) {
        for (uint64_t until = pauses ? tow_now() + TOW_MS : 0; pauses && tow_now() < until;) {
        }
        uint64_t before = tow_now();
        nixl_capi_status_t status = nixl_capi_post_xfer_req(side->agent, request, NULL);
        uint64_t posted = post_only ? tow_now() : 0;
        while (status == NIXL_CAPI_IN_PROG)
            status = nixl_capi_get_xfer_status(side->agent, request);
        ns[i] = (post_only ? posted : tow_now()) - before;
        require(status == NIXL_CAPI_SUCCESS, "transfer");
    }
    uint64_t cpu = (cpu_ns(side) - cpu_before) / count;
    return (struct times){median_of(ns, count), cpu};
}

static struct times time_sample(const struct side *side, const char *kind,
                                const struct sample *sample)
{
    bool writes = strstr(kind, "write");
    struct picks picks;
    nixl_capi_xfer_dlist_t lists[TARGET + 1];
    nixl_capi_xfer_req_t request;
    require(picks_create(&picks, side->pool.size, sample->blocks, sample->block_size,
                         sample->seed) == 0,
            "pick");
    for (int owner = INITIATOR; owner <= TARGET; owner++) {
        uint64_t base = owner == TARGET ? side->remote_base : pool_base(side);
        bool in_file = owner == TARGET && side->channel < 0;
        MUST(nixl_capi_create_xfer_dlist(in_file ? NIXL_CAPI_MEM_FILE : pool_type(side),
                                         &lists[owner]));
        for (uint64_t i = 0; i < picks.count; i++)
            MUST(nixl_capi_xfer_dlist_add_desc(lists[owner], base + picks.of[owner][i],
                                               picks.block_size,
                                               in_file ? (uint64_t)side->file.fd : 0));
    }
    MUST(nixl_capi_create_xfer_req(
        side->agent, writes ? NIXL_CAPI_XFER_OP_WRITE : NIXL_CAPI_XFER_OP_READ, lists[INITIATOR],
        lists[TARGET], side->channel < 0 ? "initiator" : "target", &request, NULL));
    struct times times = time_posts(side, request, kind);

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
    return times;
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

static void initiate(struct side *side)
{
    char line[128];
    side->remote_base = side->channel < 0 ? 0 : meet_target(side);
    while (fgets(line, sizeof(line), stdin)) {
        char *rest = line;
        const char *kind = strsep(&rest, " ");
        require(rest, "understand the line");
        struct sample sample = {.blocks = strtoull(rest, &rest, 10)};
        sample.block_size = strtoull(rest, &rest, 10);
        sample.seed = strtoull(rest, &rest, 10);
        struct times times =
            strstr(kind, "read") || strstr(kind, "write")
                ? time_sample(side, kind, &sample)
                : (struct times){time_calls(side, kind, sample.blocks, sample.seed)};
        printf("ns %lu %lu\n", times.ns, times.cpu_ns);
        fflush(stdout);
    }
}

/* Runs a command on what seems a kernel before 6.11: the ioctl PROCMAP_QUERY answers ENOTTY. */
static void run_as_on_old_kernel(char **command)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, _IOWR('f', 17, char[104]), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {TOW_COUNT(filter), filter};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
            "filter system calls");
    execv(command[0], command);
    require(false, "run the command");
}

/* UCX finds NICs in /sys, which shows those of whoever mounted it. */
static void enter_host(const char *network)
{
    require(network && setns(open(network, O_RDONLY | O_CLOEXEC), CLONE_NEWNET) == 0 &&
                unshare(CLONE_NEWNS) == 0 &&
                mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
                mount("sysfs", "/sys", "sysfs", 0, NULL) == 0,
            "enter the host");
}

static struct options read_options(int argc, char **argv)
{
    static const struct option known[] = {{"delay-us", required_argument, NULL, 'd'},
                                          {"parameter", required_argument, NULL, 'p'},
                                          {"pin", no_argument, NULL, 'n'},
                                          {"spin", no_argument, NULL, 's'},
                                          {"file", required_argument, NULL, 'f'},
                                          {"direct", no_argument, NULL, 'o'},
                                          {"shared", no_argument, NULL, 'm'},
                                          {"sealed", no_argument, NULL, 'e'},
                                          {"pool", required_argument, NULL, 'l'},
                                          {"pool-size", required_argument, NULL, 'z'},
                                          {"far", no_argument, NULL, 'a'},
                                          {"gpu", required_argument, NULL, 'g'},
                                          {NULL, 0, NULL, 0}};
    struct options options = {.pool_size = 1024 * TOW_MIB};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        require(letter != '?', "understand the options");
        options.delay_us = letter == 'd' ? strtoull(optarg, NULL, 10) : options.delay_us;
        if (letter == 'p') {
            require(options.parameter_count < PARAMETERS_MAX && strchr(optarg, '='),
                    "take that parameter");
            options.parameters[options.parameter_count].key = strsep(&optarg, "=");
            options.parameters[options.parameter_count++].value = optarg;
        }
        options.pool_size = letter == 'z' ? strtoull(optarg, NULL, 10) : options.pool_size;
        if (letter == 'g') {
            options.gpu = gpu_kind_named(optarg);
            require(options.gpu, "make that kind of GPU memory");
        }
        options.far |= letter == 'a';
        options.spin |= letter == 's';
        options.pinned |= letter == 'n';
        options.shared |= letter == 'm' || letter == 'e';
        options.sealed |= letter == 'e';
        options.path = letter == 'f' ? optarg : options.path;
        options.pool = letter == 'l' ? optarg : options.pool;
        options.direct |= letter == 'o';
    }
    return options;
}

int main(int argc, char **argv)
{
    if (argc > 2 && strcmp(argv[1], "--old-kernel") == 0)
        run_as_on_old_kernel(argv + 2);
    struct options options = read_options(argc, argv);
    int channel[2] = {-1, -1};
    require(options.path || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0, "make a channel");
    pid_t target = options.path ? getpid() : fork();
    bool is_target = target == 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct side side = {&options, .channel = channel[is_target]};
    require(clock_getcpuclockid(target, &side.remote_clock) == 0, "find the target's clock");
    close(channel[!is_target]);
    if (options.far)
        enter_host(is_target ? getenv("TOWLINE_TEST_NETNS") : "/proc/self/ns/net");
    start(&side, is_target ? TARGET : INITIATOR, &options);
    if (is_target)
        serve(&side, options.spin);
    else
        initiate(&side);
    _exit(0);
}
