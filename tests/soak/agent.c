/* One agent of the soak. It reads every other's pool and writes its own slot there, cancels some of
 * that, and fences and deregisters under the others' requests. */
#include "soak/board.h"
#include "soak/directory.h"
#include "soak/sparse.h"
#include "support/check.h"

#include <stdio.h>
#include <unistd.h>

#define SLOT (512 * KIB)
#define SOURCE (2 * MIB)
#define POOL (SOURCE + AGENTS * SLOT)
#define GUARD 0xa5

enum {
    SEEN = 4096
};

struct message {
    uint64_t number, life, target_life; /* `life` is the sender's */
    uint64_t size;                      /* of the WRITE, or 0 for a notification alone */
};

/* One request at a time to one peer, in one direction. */
struct lane {
    tow_request *request;
    char *bytes;
    uint64_t posted_at, pattern, offset, block, blocks, target_life;
    uint64_t posted_clock_ms;
    uint64_t posted_in, works_in; /* the board's `quiet_since` at this post, and at the last done */
    bool guarded, posted_in_calm, works_in_calm;
};

static struct board *board;
static tow_agent *agent;
static int me;
static char *pool, *snapshot;
static uint64_t life, sparse;
static bool names_ucx;
static uint64_t awake_ms; /* a clock that stands still while this process is frozen */

static struct peer {
    char name[4];
    uint64_t version, life, epoch, pool, sparse;
    struct lane lanes[2]; /* by direction */
    uint64_t unchecked, told;
    uint64_t seen[SEEN], last_write, last_alone, last_alone_life;
} peers[AGENTS];

void agent_require(bool condition, const char *what, int index, int peer)
{
    if (condition)
        return;
    fprintf(stderr, "agent %d, with agent %d: %s (%s)\n", index, peer, what, tow_last_error());
    _exit(1);
}

static void require(bool condition, const char *what, int peer)
{
    agent_require(condition, what, me, peer);
}

/* Whether to try again. A shortage of descriptors is the one excuse, and the error must name it. */
static bool is_short(tow_status status, const char *what)
{
    if (status == TOW_OK)
        return false;
    require(strstr(tow_last_error(), "Too many open files") ||
                strstr(tow_last_error(), "descriptors"),
            what, me);
    usleep(20000);
    return true;
}

static uint64_t word_at(uint64_t pattern, uint64_t offset)
{
    return (pattern << 24 | offset) * UINT64_C(0x9e3779b97f4a7c15);
}

static void fill(char *bytes, uint64_t size, uint64_t pattern)
{
    for (uint64_t at = 0; at < size; at += 8)
        memcpy(bytes + at, &(uint64_t){word_at(pattern, at)}, 8);
}

static bool holds(const char *bytes, uint64_t size, uint64_t pattern, uint64_t offset)
{
    uint64_t differences = 0;
    for (uint64_t at = 0, word; at < size; at += 8) {
        memcpy(&word, bytes + at, 8);
        differences |= word ^ word_at(pattern, offset + at);
    }
    board->bytes_checked += size;
    return !differences;
}

static void register_and_publish(void)
{
    tow_bytes blob = {0};
    struct notice *notice = &board->agents[me].notice;
    uint64_t epoch = ++board->last_number;
    fill(pool, SOURCE, epoch);
    while (is_short(tow_register(agent, pool, POOL, 0), "cannot register")) {
    }
    while (is_short(tow_metadata_export(agent, &blob), "cannot export")) {
    }
    require(blob.size <= BLOB_MAX, "the metadata is too large", me);
    board->agents[me].version = 2 * epoch - 1;
    notice->life = life;
    notice->epoch = epoch;
    notice->pool = (uintptr_t)pool;
    notice->sparse = sparse;
    notice->size = blob.size;
    memcpy(notice->blob, blob.data, blob.size);
    board->agents[me].version = 2 * epoch;
    tow_bytes_free(&blob);
}

/* A new life of a peer writes only once nothing of its last can land. */
static void follow(int index)
{
    static struct notice notice;
    struct peer *peer = &peers[index];
    _Atomic uint64_t *welcomed = &board->relations[me][index].welcomed;
    uint64_t version = board->agents[index].version;
    if (peer->life && *welcomed != peer->life && tow_peer_fence(agent, peer->name, 0) == TOW_OK)
        *welcomed = peer->life;
    if (version == peer->version || version % 2)
        return;
    notice = board->agents[index].notice;
    atomic_thread_fence(memory_order_seq_cst);
    if (version != board->agents[index].version ||
        tow_peer_load(agent, notice.blob, notice.size, NULL) != TOW_OK)
        return;
    if (notice.life != peer->life)
        peer->unchecked = peer->told = 0;
    peer->version = version;
    peer->life = notice.life;
    peer->epoch = notice.epoch;
    peer->pool = notice.pool;
    peer->sparse = notice.sparse;
}

static void take_write(int index, const struct message *message)
{
    struct peer *peer = &peers[index];
    struct relation *relation = &board->relations[me][index];
    require(peer->seen[message->number % SEEN] != message->number, "notified twice", index);
    peer->seen[message->number % SEEN] = message->number;
    peer->last_write = tow_max(peer->last_write, message->number);
    bool right = holds(pool + SOURCE + (size_t)index * SLOT, message->size, message->number, 0);
    atomic_thread_fence(memory_order_seq_cst);
    if (relation->writing != message->number)
        return; /* it was reported failed, and the slot is being written again */
    require(right, "notified before its bytes", index);
    relation->checked = message->number;
    board->writes_checked++;
}

static void take_notifications(void)
{
    uint64_t done[AGENTS], told[AGENTS];
    for (int i = 0; i < AGENTS; i++) {
        done[i] = board->relations[me][i].done;
        told[i] = board->relations[me][i].told;
    }
    tow_notification *notification;
    while (tow_notification_take(agent, 0, &notification) == TOW_OK) {
        struct message message;
        int index = notification->sender[0] - '0';
        struct peer *peer = &peers[index];
        require(notification->size == sizeof(message), "a notification is cut", index);
        memcpy(&message, notification->data, sizeof(message));
        require(message.target_life == life, "notified in place of an earlier life", index);
        if (message.size) {
            take_write(index, &message);
        } else {
            require(message.life != peer->last_alone_life || message.number > peer->last_alone,
                    "notifications are out of order", index);
            peer->last_alone_life = tow_max(peer->last_alone_life, message.life);
            peer->last_alone = tow_max(peer->last_alone, message.number);
        }
        board->notifications++;
        tow_notification_free(notification);
    }
    /* The upper half of each says which of this agent's lives it was sent to. */
    for (int i = 0; i < AGENTS; i++) {
        require(done[i] >> 32 != life || peers[i].last_write >= (uint32_t)done[i],
                "a WRITE was done without its notification", i);
        require(told[i] >> 32 != life || peers[i].last_alone >= (uint32_t)told[i],
                "a flushed notification is lost", i);
    }
}

static void start(int index, tow_direction direction)
{
    struct peer *peer = &peers[index];
    struct lane *lane = &peer->lanes[direction];
    struct relation *relation = &board->relations[index][me];
    bool writes = direction == TOW_WRITE;
    if (writes && (relation->welcomed != life || relation->checked < peer->unchecked))
        return;
    require(!lane->guarded || all_bytes_are(lane->bytes, lane->block * lane->blocks, GUARD),
            "a READ that had ended wrote its buffer", index);
    lane->guarded = false;
    lane->block = 8 << random_below(13);
    lane->blocks = 1 + random_below(tow_min(SLOT / lane->block, 300));
    lane->offset = writes ? SOURCE + (size_t)me * SLOT : 8 * random_below((SOURCE - 2 * SLOT) / 8);
    lane->pattern = writes ? ++board->last_number : peer->epoch;
    lane->target_life = peer->life;
    tow_list *here = list_of((uintptr_t)lane->bytes, lane->block, lane->block, lane->blocks);
    tow_list *there = list_of(peer->pool + lane->offset, lane->block,
                              writes ? lane->block : 2 * lane->block, lane->blocks);
    tow_status status = tow_request_create(agent, direction, here, peer->name, there,
                                           TOW_REQUEST_NO_MERGE, &lane->request);
    tow_list_destroy(here);
    tow_list_destroy(there);
    if (status != TOW_OK)
        return;
    if (writes) {
        struct message message = {lane->pattern, life, peer->life, lane->block * lane->blocks};
        fill(lane->bytes, message.size, message.number);
        assert_ok(tow_request_set_notification(lane->request, &message, sizeof(message)));
        relation->writing = message.number;
    }
    lane->posted_at = awake_ms;
    lane->posted_clock_ms = tow_now() / TOW_MS;
    lane->posted_in = board->quiet_since;
    lane->posted_in_calm = board->calm;
    if (tow_request_post(lane->request) == TOW_PENDING && random_below(20) == 0) {
        tow_request_status(lane->request);
        assert_ok(tow_request_cancel(lane->request));
    }
}

static void count_route(tow_request *request)
{
    tow_route_info info;
    for (size_t i = 0; tow_agent_route(agent, i, &info) == TOW_OK; i++)
        board->by_route[i] += strcmp(info.name, tow_request_route(request)) == 0;
}

/* A lane that has worked since the other faults ended must not blame its peer for our pause. */
static void judge_pause(struct lane *lane, int index, tow_status status)
{
    if (board->paused >> me & 1 && lane->works_in && lane->works_in == board->quiet_since) {
        require(status != TOW_ERR_TIMEOUT, "a pause was taken for the peer's silence", index);
        board->done_across_a_pause +=
            status == TOW_OK && tow_now() / TOW_MS - lane->posted_clock_ms > TIMEOUT_MS;
    }
    if (status == TOW_OK)
        lane->works_in = lane->posted_in;
}

static void tend(int index, tow_direction direction)
{
    struct lane *lane = &peers[index].lanes[direction];
    tow_status status = tow_request_status(lane->request);
    uint64_t age = awake_ms - lane->posted_at;
    if (age > board->longest_ms)
        board->longest_ms = age;
    require(age < DEADLINE_MS, "a request has outlived its deadline", index);
    if (status == TOW_PENDING)
        return;
    judge_pause(lane, index, status);
    require(lane->works_in_calm || status == TOW_OK || !board->overdue, "it does not recover",
            index);
    if (status == TOW_OK)
        count_route(lane->request);
    lane->works_in_calm |= status == TOW_OK && lane->posted_in_calm;
    if (status == TOW_OK && direction == TOW_WRITE) {
        board->relations[index][me].done = lane->target_life << 32 | lane->pattern;
        peers[index].unchecked = lane->target_life == peers[index].life ? lane->pattern : 0;
    }
    for (uint64_t i = 0; status == TOW_OK && direction == TOW_READ && i < lane->blocks; i++)
        require(holds(lane->bytes + i * lane->block, lane->block, lane->pattern,
                      lane->offset + 2 * i * lane->block),
                "a READ is done with the wrong bytes", index);
    board->reads_checked += status == TOW_OK && direction == TOW_READ;
    board->cancels += status == TOW_ERR_CANCELED;
    board->failed_for_shortage += status != TOW_OK && strstr(tow_last_error(), "descriptor");
    board->timeouts += status == TOW_ERR_TIMEOUT;
    board->failed_requests += status != TOW_OK && status != TOW_ERR_CANCELED;
    /* Whatever of this a WRITE sent would not pass for its bytes either. */
    memset(lane->bytes, GUARD, lane->block * lane->blocks);
    lane->guarded = true;
    tow_request_release(lane->request);
    lane->request = NULL;
}

static void notify_alone(void)
{
    tow_status status = tow_notify_flush(agent, 0);
    for (int i = 0; status != TOW_PENDING && i < AGENTS; i++) {
        if (status == TOW_OK && peers[i].told)
            board->relations[i][me].told = peers[i].life << 32 | peers[i].told;
        peers[i].told = 0;
    }
    struct peer *peer = &peers[random_below(AGENTS)];
    struct message message = {++board->last_number, life, peer->life};
    if (peer->life && tow_notify(agent, peer->name, &message, sizeof(message)) == TOW_OK)
        peer->told = message.number;
}

static void require_stillness(const char *bytes, size_t size, const char *what, int index)
{
    memcpy(snapshot, bytes, size);
    usleep(5000);
    require(memcmp(snapshot, bytes, size) == 0, what, index);
}

static void fence(int index)
{
    if (tow_peer_fence(agent, peers[index].name, TOW_FENCE_HOLD) == TOW_OK) {
        require_stillness(pool + SOURCE + (size_t)index * SLOT, SLOT, "bytes passed a fence",
                          index);
        board->fences++;
    }
    tow_peer_fence(agent, peers[index].name, 0);
}

static void register_anew(void)
{
    for (tow_status status; (status = tow_deregister(agent, pool, POOL)) != TOW_OK;)
        require(status == TOW_ERR_TIMEOUT, "cannot deregister", me);
    memset(pool, GUARD, SOURCE);
    require_stillness(pool, POOL, "bytes landed after deregistration", me);
    board->deregistrations++;
    register_and_publish();
}

/* A healed link stays silent until TCP next retransmits, which can outlast the timeout of a close.
 */
static void recover(void)
{
    for (int i = 0; i < 2 * AGENTS; i++) {
        if (i / 2 != me && !peers[i / 2].lanes[i % 2].works_in_calm)
            return;
    }
    if (!directory_has_recovered())
        return;
    register_anew();
    board->agents[me].recovered = true;
}

static void open_agent(void)
{
    static const char *const routes[AGENTS] = {"auto",    "auto",     "ucx,tcp", "cma,tcp",
                                               "ucx,tcp", "ring,tcp", "auto",    "ucx,tcp"};
    tow_setting settings[] = {{"routes", routes[random_below(TOW_COUNT(routes))]},
                              {"tcp_checksum", random_below(4) ? "" : "off"},
                              {"timeout_ms", "1000"},
                              {"log", getenv("TOW_LOG") ? "" : "error"},
                              {0}};
    /* So that even a short run takes every route. */
    if (!board->agents[me].version)
        settings[0].value = routes[me];
    names_ucx = strstr(settings[0].value, "ucx");
    char *local = pages_map(2 * AGENTS * SLOT);
    for (int i = 0; i < AGENTS; i++) {
        peers[i].name[0] = (char)('0' + i);
        peers[i].lanes[TOW_READ].bytes = local + (size_t)(2 * i) * SLOT;
        peers[i].lanes[TOW_WRITE].bytes = local + (size_t)(2 * i + 1) * SLOT;
        board->relations[me][i].welcomed = 0;
    }
    /* UCX finds no device while the link is down. Waiting too long counts as a hang. */
    for (tow_status status; (status = tow_agent_create(peers[me].name, settings, &agent));) {
        require(status == TOW_ERR_IO && strstr(tow_last_error(), "No such device"),
                "cannot make the agent", me);
        usleep(50000);
    }
    assert_ok(tow_register(agent, local, 2 * AGENTS * SLOT,
                           TOW_REGISTER_NO_PEER_READ | TOW_REGISTER_NO_PEER_WRITE));
    snapshot = pages_map(POOL);
    if (me % 2)
        pool = pages_map(POOL);
    else
        assert_ok(tow_alloc(POOL, (void **)&pool));
    sparse = sparse_open(board, agent, me);
    register_and_publish();
}

void be_agent(struct board *shared, int index, uint64_t own_life)
{
    board = shared;
    me = index;
    life = own_life;
    open_agent();
    directory_open(board, me, life);
    /* UCX aborts if descriptors run out while it makes a worker; see docs/ucx-limits.md. */
    if (!names_ucx)
        board->agents[me].may_be_starved = life;
    for (uint64_t last = tow_now() / TOW_MS; !board->over; usleep(200)) {
        uint64_t now = tow_now() / TOW_MS;
        awake_ms += tow_min(now - last, 50);
        last = now;
        board->agents[me].heartbeat++;
        take_notifications();
        for (int i = 0; i < 2 * AGENTS; i++) {
            if (i / 2 != me && i % 2 == 0)
                follow(i / 2);
            if (peers[i / 2].lanes[i % 2].request)
                tend(i / 2, (tow_direction)(i % 2));
            else if (peers[i / 2].life)
                start(i / 2, (tow_direction)(i % 2));
        }
        notify_alone();
        int other = (int)random_below(AGENTS);
        sparse_step(other, peers[other].name, peers[other].sparse);
        if (random_below(4) == 0)
            directory_step(other);
        if (other != me && random_below(50) == 0)
            fence(other);
        if (random_below(300) == 0)
            register_anew();
        if (board->calm && !board->agents[me].recovered)
            recover();
    }
    for (int i = 0; i < 2 * AGENTS; i++)
        tow_request_release(peers[i / 2].lanes[i % 2].request);
    sparse_close();
    assert_ok(tow_agent_destroy(agent));
    directory_close();
}
