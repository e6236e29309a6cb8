#include "engines/wire/minder.h"

#include "base/log.h"
#include "base/os.h"
#include "engines/wire/driver.h"

#define LOOK_NS (250 * TOW_MS)         /* the longest time between two steps */
#define SCOUTING_LOOK_NS (25 * TOW_MS) /* while scouting; it replaces the dialer's timer */

/* A scout starts after a quarter of the timeout in silence, within these bounds. TCP's own first
 * retry takes 200 ms. */
#define SILENCE_LEAST_NS (250 * TOW_MS)
#define SILENCE_MOST_NS (1000 * TOW_MS)

enum {
    /* The most reconnections with no answer in between. A path may carry handshakes and nothing
     * larger, and ops must time out there too. */
    RECONNECTIONS_MAX = 2,
    LOCK_TRIES = 1000
};

/* Tries briefly to lock a driver. If that fails, the lane is held up in this process, and
 * reconnecting would not help. */
static bool lock_soon(struct tow_driver *driver)
{
    bool locked = false;
    driver->client->interrupts++;
    for (unsigned tries = 0, spins = 0; !locked && tries < LOCK_TRIES; tries++) {
        locked = pthread_mutex_trylock(&driver->lock) == 0;
        tow_spin(&spins);
    }
    driver->client->interrupts--;
    return locked;
}

/* How long a lane has waited for its connection in vain, or 0 if that is less than `look`. */
static uint64_t silence_of(struct tow_driver *driver, uint64_t now, uint64_t look)
{
    if (!driver->in_flight || tow_peek(&driver->moved_at) + look > now || !lock_soon(driver))
        return 0;
    bool connected = tow_driver_is_connected(driver);
    uint64_t crept_at = connected ? tow_lane_crept_at(driver->lane, now) : 0;
    if (crept_at > tow_peek(&driver->moved_at))
        tow_driver_hear(driver, crept_at);
    bool is_silent = connected && !tow_lane_needs_gpu(driver->lane);
    pthread_mutex_unlock(&driver->lock);
    return is_silent ? now - tow_min(now, tow_peek(&driver->moved_at)) : 0;
}

static void recall_scout(struct tow_minder *minder)
{
    tow_dialer_destroy(&minder->scout, &minder->task);
    minder->reconnect_at = TOW_NEVER;
}

static void scout(struct tow_wire_client *client, uint64_t now, uint64_t silence)
{
    struct tow_minder *minder = &client->minder;
    tow_status status = TOW_OK;
    int fd = -1;
    if (!minder->scout)
        status = tow_dialer_create(client->services, client->target, TOW_FOR_WIRE,
                                   client->generation, &minder->scout);
    if (status == TOW_OK)
        status = tow_dialer_step(minder->scout, &minder->task, &fd);
    if (status == TOW_PENDING)
        return;
    tow_task_close_fd(&minder->task, &fd);
    recall_scout(minder);
    minder->scout_at = now + silence;
    /* A peer that was frozen answers the scout and the lane at about the same time. */
    if (status == TOW_OK)
        minder->reconnect_at = now + silence / 4;
}

static void mend(struct tow_wire_client *client, uint64_t now, uint64_t silence)
{
    struct tow_minder *minder = &client->minder;
    if (now >= minder->reconnect_at) {
        tow_log(TOW_LOG_INFO, "a connection is silent although its peer answers, so it is remade");
        minder->reconnect_at = TOW_NEVER;
        minder->reconnections++;
        minder->reconnect(client);
    } else if (minder->reconnect_at == TOW_NEVER && now >= minder->scout_at) {
        scout(client, now, silence);
    }
}

/* It never waits for the lock, whose holder may be waiting for a GPU. */
static bool is_in_use(struct tow_wire_client *client)
{
    if (pthread_mutex_trylock(&client->queue.lock) != 0)
        return true;
    bool has_ops = client->queue.op_count;
    tow_queue_unlock(&client->queue);
    return has_ops;
}

/* Goes to sleep, unless the client has taken an op meanwhile. */
static bool doze(struct tow_wire_client *client)
{
    client->minder.awake = false;
    if (!is_in_use(client))
        return true;
    client->minder.awake = true;
    return false;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_wire_client *client = TOW_CONTAINER(task, struct tow_wire_client, minder.task);
    struct tow_minder *minder = &client->minder;
    uint64_t timeout = client->services->settings->timeout_ns, now = tow_now();
    uint64_t look = tow_min(tow_max(timeout / 16, TOW_MS), LOOK_NS);
    uint64_t silence = tow_min(tow_max(timeout / 4, SILENCE_LEAST_NS), SILENCE_MOST_NS);
    uint64_t longest = 0, heard_at = 0;
    bool has_ops = is_in_use(client);
    for (unsigned i = 0; i < client->driver_count; i++) {
        longest = tow_max(longest, has_ops ? silence_of(&client->drivers[i], now, look) : 0);
        heard_at = tow_max(heard_at, tow_peek(&client->drivers[i].heard_at));
    }
    /* While other lanes move, the link is merely busy. */
    bool stuck = longest >= (heard_at + silence > now ? tow_max(timeout, silence) : silence);
    if (stuck && minder->reconnections < RECONNECTIONS_MAX)
        mend(client, now, silence);
    else
        recall_scout(minder);
    if (minder->scout || minder->reconnect_at != TOW_NEVER)
        look = tow_min(look, SCOUTING_LOOK_NS);
    bool sleeps = !has_ops && heard_at + look <= now && doze(client);
    tow_task_wake_at(task, sleeps ? TOW_NEVER : now + look);
    return TOW_STEP_IDLE;
}

void tow_minder_init(struct tow_minder *minder, struct tow_loop *loop, struct tow_ref *owner,
                     void (*reconnect)(struct tow_wire_client *))
{
    *minder = (struct tow_minder){.reconnect = reconnect, .reconnect_at = TOW_NEVER};
    tow_task_init(&minder->task, loop, owner, step, NULL);
}

void tow_minder_destroy(struct tow_minder *minder)
{
    tow_dialer_destroy(&minder->scout, NULL);
}
