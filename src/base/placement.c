#include "base/placement.h"

#include "base/os.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NODES "/sys/devices/system/node"
#define LOOK_EVERY_BYTES (4 * TOW_MIB)

enum {
    LOOKS_TO_MOVE = 4, /* so that memory which is spread over the nodes seldom moves a worker */
    LOOKS_TO_RETRY = 256
};

/* Moves this thread to a core of those that it may use and that are `wanted`, if there is one. */
static bool move_to(bool (*wanted)(int core, int arg), int arg)
{
    cpu_set_t all, some;
    if (sched_getaffinity(0, sizeof(all), &all) != 0)
        return false;
    CPU_ZERO(&some);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &all) && wanted(core, arg))
            CPU_SET(core, &some);
    }
    return CPU_COUNT(&some) && pthread_setaffinity_np(pthread_self(), sizeof(some), &some) == 0 &&
           pthread_setaffinity_np(pthread_self(), sizeof(all), &all) == 0;
}

static bool is_other(int core, int current)
{
    return core != current;
}

void tow_worker_step_aside(void)
{
    static _Thread_local uint64_t next_at;
    uint64_t now = tow_now();
    if (!tow_is_worker || now < next_at)
        return;
    next_at = now + 2 * TOW_MS;
    move_to(is_other, sched_getcpu());
}

/* The kernel's word on each core is kept, since asking about hundreds takes a millisecond. */
static bool is_on_node(int core, int node)
{
    static struct {
        _Atomic short is_on, is_not_on; /* a node plus 1 */
    } known[CPU_SETSIZE];
    if (!known[core].is_on && known[core].is_not_on != node + 1) {
        char path[sizeof(NODES) + 40];
        snprintf(path, sizeof(path), NODES "/node%d/cpu%d", node, core);
        *(access(path, F_OK) == 0 ? &known[core].is_on : &known[core].is_not_on) =
            (short)(node + 1);
    }
    return known[core].is_on == node + 1;
}

static bool has_several_nodes(void)
{
    static atomic_int nodes;
    if (!nodes)
        nodes = access(NODES "/node1", F_OK) == 0 ? 2 : 1;
    return nodes > 1;
}

void tow_worker_follow_memory(const void *address, uint64_t bytes)
{
    static _Thread_local struct {
        uint64_t bytes;
        int node, looks;
    } seen;
    if (!tow_is_worker || (seen.bytes += bytes) < LOOK_EVERY_BYTES)
        return;
    seen.bytes = 0;
    unsigned here = 0;
    int node = has_several_nodes() ? tow_node_of_page(address) : -1;
    if (node < 0 || syscall(SYS_getcpu, NULL, &here, NULL) != 0)
        return;
    seen.looks = node == (int)here ? 0 : node == seen.node ? seen.looks + 1 : 1;
    seen.node = node;
    if (seen.looks >= LOOKS_TO_MOVE)
        seen.looks = move_to(is_on_node, node) ? 0 : -LOOKS_TO_RETRY;
}

/* move_pages() with no destination only asks. Unlike get_mempolicy(), it faults no page in, so it
 * never waits for a disk. A kernel without NUMA has all memory on one node. */
int tow_node_of_page(const void *address)
{
    int node = -1;
    if (syscall(SYS_move_pages, 0, 1UL, &address, NULL, &node, 0) != 0 && errno == ENOSYS)
        return 0;
    return node;
}
