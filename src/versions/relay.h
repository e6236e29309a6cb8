/* A relay serves a reader's batches to the readers behind it. Its desk hands on the packets, and
 * exhibits the blob of the reader's tensors, from which the others read whole batches. They check
 * each batch against the hash that the relay had from the owner, so the reader is free to change
 * its tensors, or to die. */
#pragma once

#include "tensors/set.h"
#include "versions/desk.h"

struct tow_record {
    bool is_done;
    uint64_t base; /* that its packet was asked for with */
    uint64_t hash;
    struct tow_slip packet;
};

/* Starts zeroed. */
struct tow_relay {
    struct tow_desk desk;
    pthread_mutex_t lock; /* guards the rest */
    struct tow_desk_state state;
    struct tow_record *records; /* by batch */
    size_t count;
};

/* Has the relay serve `count` batches, none of which is done yet. The first call opens the desk. */
tow_status tow_relay_begin(struct tow_relay *relay, const tow_tensors *set, uint64_t bytes,
                           struct tow_desk_state state, size_t count);

/* Serves a batch that is in place. `packet` has been asked for with `base`. */
void tow_relay_add(struct tow_relay *relay, size_t batch, uint64_t base, struct tow_reader packet);

/* Has it say that it has nothing, as our tensors are about to change. */
void tow_relay_withdraw(struct tow_relay *relay);

/* Fails as tow_scope_close() does, and may be repeated. */
tow_status tow_relay_close(struct tow_relay *relay);
