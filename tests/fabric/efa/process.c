/* What becomes of the enabled endpoints when their process forks or exits. */
#include "double.h"

#include <time.h>
#include <unistd.h>

enum {
    EXIT_TIME = 200 * MILLISECOND /* the most that an exit waits for locks and peers */
};

struct member {
    struct item item;
    struct endpoint *endpoint;
};

static pthread_mutex_t members_lock = PTHREAD_MUTEX_INITIALIZER;
static struct item *members;

static void lock_members(void)
{
    pthread_mutex_lock(&members_lock);
}

static void unlock_members(void)
{
    pthread_mutex_unlock(&members_lock);
}

void process_add(struct endpoint *endpoint)
{
    struct member *member = allocate(sizeof *member);
    member->endpoint = endpoint;
    lock_members();
    list_append(&members, &member->item);
    unlock_members();
}

void process_remove(const struct endpoint *endpoint)
{
    lock_members();
    struct item *item = members;
    while (item && ((struct member *)item)->endpoint != endpoint)
        item = item->next;
    if (item)
        list_remove(&members, item);
    unlock_members();
    free(item);
}

/* A child must neither keep its parent's endpoints alive nor send for them. */
static void disown_members(void)
{
    for (struct item *item = members; item; item = item->next) {
        struct endpoint *endpoint = ((struct member *)item)->endpoint;
        close(endpoint->beacon);
        endpoint->beacon = -1;
    }
    list_free(&members);
    unlock_members();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_members, unlock_members, disown_members);
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 10}, NULL);
}

static bool lock_by(pthread_mutex_t *lock, uint64_t deadline)
{
    while (pthread_mutex_trylock(lock) != 0) {
        if (time_now() > deadline)
            return false;
        pause_briefly();
    }
    return true;
}

static bool has_packets_to_send(const struct endpoint *endpoint)
{
    return wire_is_sending(endpoint->wire) || peers_are_connecting(endpoint);
}

/* Packets that arrive meanwhile are dropped, since the memory that they aim at may be gone. */
static void push_out(struct endpoint *endpoint, uint64_t deadline)
{
    initiator_hurry(endpoint);
    while (has_packets_to_send(endpoint) && time_now() < deadline) {
        peers_flush(endpoint);
        wire_poll(endpoint->wire, NULL, NULL);
        pause_briefly();
    }
}

/* A NIC sends what it has accepted even if the process then exits. This runs before the destructor
 * of the real libfabric, which is loaded later. */
__attribute__((destructor)) static void send_held_messages(void)
{
    uint64_t deadline = time_now() + EXIT_TIME;
    if (!lock_by(&members_lock, deadline))
        return;
    for (struct item *item = members; item; item = item->next) {
        struct endpoint *endpoint = ((struct member *)item)->endpoint;
        if (lock_by(&endpoint->cq->lock, deadline)) {
            push_out(endpoint, deadline);
            pthread_mutex_unlock(&endpoint->cq->lock);
        }
    }
    unlock_members();
}
