/* The keys of a peer's regions that one endpoint has unpacked, and whether each is leased. */
#ifndef TOW_BACKENDS_UCX_GRANTS_H
#define TOW_BACKENDS_UCX_GRANTS_H

#include "backends/ucx/keys.h"

enum tow_ucx_lease {
    TOW_UCX_UNASKED,
    TOW_UCX_ASKED,
    TOW_UCX_LEASED,
    TOW_UCX_REFUSED
};

struct tow_ucx_grant {
    struct tow_range by_key;
    struct tow_chain node;
    struct tow_ucx_remote_key *key;
    ucp_rkey_h rkey;
    enum tow_ucx_lease lease;
    uint8_t denies; /* as the owner said with the lease */
    bool fragile;   /* likewise */
};

struct tow_ucx_grants {
    struct tow_ranges index;
    struct tow_chain all, asked; /* each grant is in one; the second keeps the order of asking */
    struct tow_ucx_grant *last;
    size_t count, prune_at;
};

void tow_ucx_grants_init(struct tow_ucx_grants *grants);

/* Unpacks the key if it is new. */
tow_status tow_ucx_grants_find(struct tow_ucx_grants *grants, ucp_ep_h ep,
                               const struct tow_region *region, struct tow_ucx_grant **grant);

/* Marks as asked the regions that the plan needs next and that lack an answer, and gives their
 * serials, `room` at most. */
size_t tow_ucx_grants_ask(struct tow_ucx_grants *grants, ucp_ep_h ep, const struct tow_plan *plan,
                          struct tow_position from, uint64_t *serials, size_t room);
void tow_ucx_grants_answer(struct tow_ucx_grants *grants, struct tow_reader verdicts);

/* In place of an answer: those regions are to be asked for again. */
void tow_ucx_grants_unask(struct tow_ucx_grants *grants);

/* No request may be using any. */
void tow_ucx_grants_clear(struct tow_ucx_grants *grants);

#endif
