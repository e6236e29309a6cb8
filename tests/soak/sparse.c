#include "soak/sparse.h"

#include "support/check.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#define FOLDER "/dev/shm"
#define FILE_SIZE MIB
#define PIECE (256 * KIB)
#define WRITTEN 0x5a

static struct board *board;
static tow_agent *agent;
static int me, file;
static char *own, *buffer;
static tow_request *request;
static int partner;
static bool reads;

void sparse_mount(void)
{
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    assert_int_equal(mount("small", FOLDER, "tmpfs", 0, "size=4m"), 0);
}

/* Takes whatever room there is, or gives it all back. */
void sparse_fill(bool full)
{
    static const char zeros[64 * KIB];
    int ballast = open(FOLDER "/ballast", O_WRONLY | O_CREAT | (full ? O_APPEND : O_TRUNC), 0600);
    assert_true(ballast >= 0);
    while (full && write(ballast, zeros, sizeof(zeros)) > 0) {
    }
    close(ballast);
}

uint64_t sparse_open(struct board *shared, tow_agent *owner, int index)
{
    board = shared;
    agent = owner;
    me = index;
    file = open(FOLDER, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    assert_int_equal(ftruncate(file, FILE_SIZE), 0);
    own = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    buffer = pages_map(PIECE);
    assert_ok(tow_register(agent, own, FILE_SIZE, 0));
    assert_ok(
        tow_register(agent, buffer, PIECE, TOW_REGISTER_NO_PEER_READ | TOW_REGISTER_NO_PEER_WRITE));
    return (uintptr_t)own;
}

/* One READ in four goes from the peer's file to ours. */
static void start(const char *name, uint64_t address)
{
    reads = random_below(2);
    bool to_file = reads && random_below(4) == 0;
    memset(buffer, reads && !to_file ? ~WRITTEN : WRITTEN, PIECE);
    tow_list *here = list_of((uintptr_t)(to_file ? own : buffer), 4 * KIB, 4 * KIB, PIECE / 4096);
    tow_list *there = list_of(address + random_below(PIECE), 4 * KIB, 8 * KIB, PIECE / 4096);
    if (tow_request_create(agent, reads ? TOW_READ : TOW_WRITE, here, name, there, 0, &request) ==
        TOW_OK)
        tow_request_post(request);
    tow_list_destroy(here);
    tow_list_destroy(there);
}

static void finish(tow_status status)
{
    for (size_t i = 0; status == TOW_OK && reads && i < PIECE; i++)
        agent_require(buffer[i] == 0 || buffer[i] == WRITTEN,
                      "a READ of a sparse file is done with the wrong bytes", me, partner);
    board->sparse_done += status == TOW_OK;
    board->sparse_failed += status == TOW_ERR_IO;
    sparse_close();
}

void sparse_step(int peer, const char *name, uint64_t address)
{
    if (random_below(100) == 0)
        assert_int_equal(ftruncate(file, random_below(4) ? FILE_SIZE : 0), 0);
    tow_status status = request ? tow_request_status(request) : TOW_PENDING;
    if (status != TOW_PENDING)
        finish(status);
    /* A page that is missing in mid-frame may cost the connection, and so other requests. */
    if (!request && address && !board->calm && !board->quiet_since && random_below(20) == 0) {
        partner = peer;
        start(name, address);
    }
}

void sparse_close(void)
{
    tow_request_release(request);
    request = NULL;
}
