/* The owners of an update: the parties of its pull, at each of which the reader has a seat. The
 * updater's thread alone uses them. */
#pragma once

#include "tensors/order.h"
#include "versions/contact.h"

struct tow_owner {
    tow_tensors *set; /* as it was attached */
    struct tow_contact_info contact;
    bool is_open;
    struct tow_fault loss; /* why the update does without it, if it does */

    struct tow_inquiry inquiry; /* for the seat */
    uint64_t asked_at;
    bool has_answered;           /* an ask that was made since tow_owners_ask_anew() */
    struct tow_desk_state state; /* from its last answer */
    uint64_t busy_at;            /* when it was last seen to publish */

    const char *route;  /* of its first answer, or of a plain transfer */
    uint64_t link_rate; /* bytes per second, or 0 if unknown */
    uint64_t received_bytes;
};

/* Starts zeroed. */
struct tow_owners {
    struct tow_owner *at; /* by party */
    uint32_t count, lost_count;
    uint64_t reader;
    uint64_t reserved; /* the version that the reader reserves, or 0 */
};

/* The owners must be left even if this fails. */
tow_status tow_owners_init(struct tow_owners *owners, const struct tow_order *order,
                           uint64_t reader);

/* Forgets the answers, and has each owner asked again at once. */
void tow_owners_ask_anew(struct tow_owners *owners);

/* Takes in answers, asks again after `pause`, and never blocks. An owner that fails is lost. This
 * fails only for a cause that lies with the reader. It starts the vigil afresh. */
tow_status tow_owners_tend(struct tow_owners *owners, uint64_t pause, struct tow_vigil *vigil);

/* Does without an owner, because of the last error. If the cause lies with the reader, it returns
 * `status` instead. */
tow_status tow_owners_lose(struct tow_owners *owners, struct tow_owner *owner, tow_status status);

/* What the owners that are not lost have said. */
struct tow_census {
    bool all_have_answered;
    uint64_t highest;                /* that any has or is publishing */
    uint64_t common;                 /* that all of them have, or 0 */
    uint64_t busy_at;                /* when any was last seen to publish */
    const struct tow_owner *laggard; /* one that does not have the highest */
};

struct tow_census tow_owners_census(const struct tow_owners *owners);

/* Whether an owner that has answered no longer has this version. */
bool tow_owners_have_moved_on(const struct tow_owners *owners, uint64_t version);

/* Tells them that the reader has come to `version`, or has failed if that is 0, and frees them. It
 * waits a moment for them only after a success. */
void tow_owners_leave(struct tow_owners *owners, uint64_t version);
