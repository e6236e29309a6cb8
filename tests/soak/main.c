/* usage: two_hosts.sh 4 soak SECONDS SEED
 * Starts four agents on each host, then kills, restarts and freezes them and cuts the hosts apart.
 * The first of each host is never killed, and its memory and descriptors are watched. */
#include "soak/board.h"
#include "support/process.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECOND (1000 * TOW_MS)
#define HANG_NS (30 * SECOND)

static struct board *board;
static struct member {
    pid_t pid;
    uint64_t until; /* when it is thawed, or if it has no pid started */
    uint64_t heartbeat, heard_at;
    uint64_t memory[2], descriptors[2]; /* the most in each half of the run */
} members[AGENTS];

static void require(bool condition, const char *what, int index)
{
    if (condition)
        return;
    fprintf(stderr, "soak: %s (%d)\n", what, index);
    exit(1);
}

static bool is_watched(int index)
{
    return index % (AGENTS / 2) == 0;
}

static void start(int index)
{
    uint64_t shuffles = random_below(100000);
    members[index].heard_at = tow_now();
    members[index].pid = fork();
    require(members[index].pid >= 0, "cannot fork", index);
    if (members[index].pid)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const char *far = index < AGENTS / 2 ? NULL : getenv("TOW_TEST_NETNS");
    require(!far || setns(open(far, O_RDONLY | O_CLOEXEC), CLONE_NEWNET) == 0,
            "cannot enter the other host", index);
    give_ucx_device(far ? "far" : "near");
    while (shuffles--)
        random_below(2);
    be_agent(board, index);
    _exit(0);
}

/* By turns the link goes down, which senders notice, and packets go astray, which they do not. */
static void cut(bool apart)
{
    if (board->partitions % 2)
        run_ip(apart ? "link set near down" : "link set near up");
    else if (apart)
        run_ip("neighbour replace 10.203.0.2 lladdr 02:00:00:00:00:01 dev near");
    else
        run_ip("neighbour delete 10.203.0.2 dev near");
    board->partitions += !apart;
}

static void strike(uint64_t now, uint64_t *healed_at)
{
    int index = (int)random_below(AGENTS);
    uint64_t kind = random_below(10), span = random_below(2 * TIMEOUT_MS) * TOW_MS;
    struct member *member = &members[index];
    if (kind == 0 && !*healed_at) {
        cut(true);
        *healed_at = now + span;
    } else if (kind > 6 && !member->until) {
        kill(member->pid, SIGSTOP);
        member->until = now + span;
        board->freezes++;
    } else if (kind > 0 && kind <= 6 && member->pid && !is_watched(index)) {
        int status = 0;
        kill(member->pid, SIGKILL);
        waitpid(member->pid, &status, 0);
        require(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "an agent ended", index);
        member->pid = 0;
        member->until = now + span / 4;
        board->kills++;
    }
}

static void tend(int index, uint64_t now, int half)
{
    struct member *member = &members[index];
    int status = 0;
    if (member->pid && waitpid(member->pid, &status, WNOHANG) != 0) {
        fprintf(stderr, "soak: the wait status is %#x\n", status);
        require(false, "an agent ended", index);
    }
    if (member->until || member->heartbeat != board->agents[index].heartbeat)
        member->heard_at = now;
    member->heartbeat = board->agents[index].heartbeat;
    require(now < member->heard_at + HANG_NS, "an agent hangs", index);
    if (member->until && now >= member->until) {
        member->until = 0;
        if (member->pid)
            kill(member->pid, SIGCONT);
        else
            start(index);
    }
    if (is_watched(index)) {
        char path[64];
        snprintf(path, sizeof(path), "/proc/%d/fd", member->pid);
        member->memory[half] =
            tow_max(member->memory[half], process_status(member->pid, "RssAnon"));
        member->descriptors[half] = tow_max(member->descriptors[half], entries_in(path));
    }
}

/* Once the faults end, each agent must read and write every other, and deregister. */
static void await_recovery(void)
{
    uint64_t begin = tow_now();
    board->calm = true;
    for (int waiting = 0; waiting < AGENTS; usleep(20000)) {
        for (int i = 0; i < AGENTS; i++)
            tend(i, tow_now(), 1);
        require(tow_now() < begin + HANG_NS, "an agent does not recover", waiting);
        while (waiting < AGENTS && board->agents[waiting].recovered)
            waiting++;
    }
    printf("recovery         %lu ms\n", (tow_now() - begin) / TOW_MS);
}

#define PRINT_AND_REQUIRE(name)                                                                    \
    printf("%-16s %lu\n", #name, (uint64_t)board->name);                                           \
    require(board->name, "the run had no " #name, 0);

static void report(void)
{
    tow_agent *agent = NULL;
    tow_route_info route;
    EACH_COUNT(PRINT_AND_REQUIRE)
    printf("longest request  %lu ms\n", (uint64_t)board->longest_ms);
    assert_ok(tow_agent_create("names", (tow_setting[]){{"routes", "none"}, {0}}, &agent));
    for (size_t i = 0; tow_agent_route(agent, i, &route) == TOW_OK; i++) {
        if (!strstr("map ring cma ucx tcp", route.name))
            continue;
        printf("done on %-8s %lu\n", route.name, (uint64_t)board->by_route[i]);
        require(board->by_route[i], "a route was never taken", (int)i);
    }
    for (int i = 0; i < AGENTS; i += AGENTS / 2) {
        const struct member *member = &members[i];
        printf("agent %d, first and second half: %.1f and %.1f MiB, %lu and %lu descriptors\n", i,
               (double)member->memory[0] / MIB, (double)member->memory[1] / MIB,
               member->descriptors[0], member->descriptors[1]);
        require(member->memory[1] < member->memory[0] + 4 * MIB, "memory grows", i);
        require(member->descriptors[1] < member->descriptors[0] * 3 / 2, "descriptors leak", i);
    }
}

int main(int argc, char **argv)
{
    require(argc == 3 && getenv("TOW_TEST_NETNS"), "usage: two_hosts.sh 4 soak SECONDS SEED", 0);
    setenv("TOW_TEST_SEED", argv[2], 1);
    setenv("UCX_LOG_LEVEL", "fatal", 0);
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(board != MAP_FAILED, "cannot map the board", 0);
    for (int i = 0; i < AGENTS; i++)
        start(i);
    uint64_t begin = tow_now(), length = strtoull(argv[1], NULL, 10) * SECOND;
    uint64_t strike_at = begin + 3 * SECOND, healed_at = 0;
    for (uint64_t now = begin; now < begin + length; usleep(20000), now = tow_now()) {
        for (int i = 0; i < AGENTS; i++)
            tend(i, now, now > begin + length / 2);
        if (healed_at && now >= healed_at) {
            cut(false);
            healed_at = 0;
        }
        if (now >= strike_at) {
            strike(now, &healed_at);
            strike_at += random_below(600) * TOW_MS;
        }
    }
    if (healed_at)
        cut(false);
    await_recovery();
    board->over = true;
    for (int i = 0; i < AGENTS; i++)
        assert_exits_cleanly(members[i].pid);
    report();
    return 0;
}
