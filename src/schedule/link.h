/* A link is one network path to a peer, such as a pair of NICs, with a carrier that keeps to it.
 * See striper.h. */
#pragma once

#include "net/topology.h"
#include "schedule/pace.h"
#include "spi/op.h"

enum {
    TOW_LINKS_MAX = 32 /* to one peer on one route, besides link 0 */
};

enum tow_link_phase {
    TOW_LINK_WORKING,
    TOW_LINK_FAILING, /* it has been given up, and is not cut yet or its carrier still has ops */
    TOW_LINK_RESTING  /* now and then it gets an errand, which brings it back if it is answered */
};

/* An errand is a message of the striper's own: a batch that has a preamble and no notification. */
struct tow_errand {
    struct tow_op op;
    bool is_out; /* the link's carrier has it, or is about to */
    uint64_t sent_at;
    uint64_t events;          /* the striper's count at that time */
    uint64_t dismisses;       /* bits by link number */
    struct tow_link *suspect; /* whose far end it asks about, or NULL */
    void *bytes;              /* from malloc, while it is out */
};

struct tow_link {
    /* The backend zeroes the struct and sets these. They do not change once the link is added. */
    struct tow_carrier *carrier;
    char name[sizeof((tow_link_info){0}.name)]; /* see tow_striper_rename() */
    const struct tow_spot *spot;                /* of its NIC on this host */
    uint16_t far_nic; /* the target's own number for its NIC at the other end; 0 if unknown */

    /* The rest is the striper's, under its lock. The atomic fields may be read without it. */
    struct tow_striper *striper;
    unsigned number;
    enum tow_link_phase phase;
    struct tow_pace pace;
    struct tow_errand errand;

    struct tow_chain shares; /* that its carrier has, or is about to */
    atomic_uint share_count;
    uint64_t load[2];            /* their bytes: those of large ops, and those of small ops */
    uint64_t busy_at;            /* when it last went from idle to busy */
    _Atomic uint64_t vouched_at; /* the striper's `moved_at` at that time */
    uint64_t used_at;            /* when it was last given an op; 0 if not since it was cut */
    uint64_t heard_at;           /* when the last op that it has completed was sent */
    uint64_t answered_at;        /* when it completed that op */
    uint64_t event;              /* the striper's count when it last failed or became unsettled */

    /* While it is silent. */
    bool is_suspect;
    bool wants_witness;  /* the other links are to ask the target about it */
    uint64_t ask_at;     /* when to ask again */
    uint64_t witness_at; /* when the peer showed on another link that it runs; 0 before that */

    /* While it is down. */
    struct tow_fault fault;
    bool is_cut;
    bool is_untold;      /* the log has yet to tell of the failure */
    uint64_t generation; /* from cut() */
    uint64_t rest, trial_at;

    uint64_t returned_at; /* when it last came up; 0 if it never has */
    uint64_t bytes, failures;
};

/* The link, in a set of links. */
static inline uint64_t tow_link_bit(const struct tow_link *link)
{
    return UINT64_C(1) << link->number;
}

static inline bool tow_link_is_connecting(const struct tow_link *link)
{
    const struct tow_carrier_ops *ops = link->carrier->ops;
    return ops->is_connecting && ops->is_connecting(link->carrier);
}

static inline bool tow_link_is_busy(const struct tow_link *link)
{
    return link->share_count || link->errand.is_out;
}
