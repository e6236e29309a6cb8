/* A striper is the carrier of a route to another host. It cuts its ops into shares, and gives each
 * share, as an op of its own, to the carrier of one link. When a link fails, its shares go to the
 * others.
 *
 * Link 0 is the backend's own choice of path. It serves while no other link is up, and so it has
 * the last word: if it fails too, the ops fail as it says. The backend adds further links, each of
 * which keeps to one NIC at either end. Such a link starts down, and comes up when it has answered.
 *
 * A link's carrier must:
 * - move only an op's `share`, by tow_op_cut() and its kin;
 * - set `lost_link` in an op that fails by the connection's fault;
 * - carry batches to a target that passes them to tow_preamble_obey() before it delivers them.
 *
 * Each of its files calls only those after it:
 *
 *     striper.c  takes and stops ops
 *     warden.c   finds out which links work
 *     errand.c   sends the striper's own messages
 *     dealer.c   makes shares, and takes them back
 *     choice.c   chooses a share's link and size
 *     link.c     brings a link up, or gives it up */
#pragma once

#include "schedule/link.h"
#include "schedule/queue.h"
#include "spi/services.h"

struct tow_striper;

/* What the backend does for a striper. Unless it says otherwise, each runs on a worker, holding no
 * lock, and no two calls for one striper overlap. */
struct tow_striper_ops {
    /* Looks for links, and calls tow_striper_add() for the new ones. Returns after how many
     * nanoseconds it wants to look again, which it does only while the striper has ops. */
    uint64_t (*survey)(struct tow_striper *striper);

    /* Closes the link's connections, so that the ops which its carrier has now end soon without the
     * peer's help. Later ops connect anew. Returns a generation that is above that of every
     * connection which the link has had, and no higher than that of any later one. */
    uint64_t (*cut)(struct tow_striper *striper, struct tow_link *link);

    /* Whether the link's NIC on this host has lost its carrier or is gone. Never asked of link 0.
     */
    bool (*is_down)(struct tow_striper *striper, struct tow_link *link);

    /* Optional, and called under the striper's lock, for memory that only some NICs reach well.
     * Returns those of `links` that suit the regions of a transfer best. `links` has the bits of
     * the links that are up, of which there is at least one, and never that of link 0. */
    uint64_t (*best_fitting)(struct tow_striper *striper, const struct tow_op *op, uint64_t links);
};

struct tow_striper {
    struct tow_carrier carrier;
    const struct tow_striper_ops *ops;
    struct tow_task warden;
    unsigned links_max; /* besides link 0 */
    char *peer;         /* its name, for the log */

    struct tow_link *links[TOW_LINKS_MAX + 1];
    atomic_uint link_count;
    _Atomic uint64_t moved_at; /* when a share was last done */

    /* The queue's lock is the striper's lock. No carrier is called under it, except for moved_at(),
     * unsettled() and is_connecting(). */
    struct tow_queue queue;
    uint64_t uncut_bytes[TOW_RANKS]; /* of the transfers in the queue */
    struct tow_chain lost;           /* shares that wait for another link */
    struct tow_chain spares;         /* shares that are not in use */

    /* Sets of links, as bits by number. The atomic ones may be read without the lock. */
    _Atomic uint64_t working;
    _Atomic uint64_t undismissed; /* the target may still take bytes from their old connections */
    _Atomic uint64_t unsettled;   /* bytes of an op that has ended may still land from them */
    uint64_t events;              /* counts the times that a link has joined either of those two */

    uint64_t breaks;  /* counts the times that link 0 has failed the ops that waited */
    bool has_taken;   /* it has taken an op since the warden last ran */
    uint64_t used_at; /* when the warden last saw it in use */
    uint64_t survey_at;
    uint64_t look_at; /* by when the warden will run; TOW_NEVER while it sleeps */
    bool is_closed;

    /* For the preambles of its batches. */
    uint64_t id, last_serial, busy_slots;
};

/* The link with the lowest number in a set, which is not empty. */
static inline struct tow_link *tow_links_first(const struct tow_striper *striper, uint64_t links)
{
    return striper->links[__builtin_ctzll(links)];
}

/* Whether a link other than link 0 is up. */
static inline bool tow_striper_has_links_up(const struct tow_striper *striper)
{
    return striper->working >> 1;
}

/* Sets up a zeroed striper, which lives inside `owner`, as do its links. `first` is link 0, and up
 * to `links_max` may be added. It must be destroyed even if this fails. */
tow_status tow_striper_init(struct tow_striper *striper, const struct tow_striper_ops *ops,
                            const struct tow_services *services, struct tow_ref *owner,
                            const char *peer, struct tow_link *first);

/* From survey(): the number that the next link will get, or 0 if there is no room for it. */
unsigned tow_striper_next_number(const struct tow_striper *striper);

/* From survey(): adds a link, for which there must be room. */
void tow_striper_add(struct tow_striper *striper, struct tow_link *link);

/* Whether the link has been tried, and has never worked. Another pairing of its NICs may. */
bool tow_striper_tried_in_vain(struct tow_link *link);

/* Changes a link's name. */
void tow_striper_rename(struct tow_link *link, const char *name);

/* Has survey() called again, and the links that are down tried, as soon as there are ops. */
void tow_striper_resurvey(struct tow_striper *striper);

/* For a backend that has been given up for this peer, and so fails the ops of all its links. The
 * target is going to end their connections by other means, so the striper stops waiting to dismiss
 * them. It calls no carrier, and may be called under the peer's lock. */
void tow_striper_leave(struct tow_striper *striper);

/* The striper has no op and will get none. It sends no more errands. The backend then closes the
 * links' connections, which must end the errands that are out. */
void tow_striper_close(struct tow_striper *striper);

/* Frees what the striper holds, but not its links. Call it from the owner's destructor. */
void tow_striper_destroy(struct tow_striper *striper);
