/* A prepared list: blocks that have been tied to the regions of one peer. */
#pragma once

#include "memory/binding.h"
#include "requests/requests.h"
#include "towline/list.h"

/* A scope (towline/scope.h), as one handle on it sees it. None of it changes. */
struct tow_scope_view {
    struct tow_ref ref;
    struct tow_peer *peer;          /* that has the memory */
    uint64_t revivals;              /* the peer's count when the scope was loaded */
    struct tow_regions regions;     /* one for each area */
    struct tow_area_bounds *bounds; /* of each, from malloc */
    uint32_t suiting[2];            /* by tow_memory, as from tow_routes_reaching() */
    bool has_read_only;
    struct tow_scope_key key;
    bool writable;
};

struct tow_prepared {
    struct tow_ref ref;
    struct tow_requests *requests;
    struct tow_peer *peer;
    uint64_t revivals; /* the peer's count when the list was prepared */
    tow_memory type;
    bool cached; /* some of its regions may be the cache's */
    struct tow_binding binding;
    struct tow_scope_view *scope; /* that has its regions, with a reference; or NULL */
};

/* With `remote`, the list is the local side of requests with that, and need not be registered. */
tow_status tow_prepared_create(struct tow_requests *requests, struct tow_peer *peer,
                               const tow_list *list, const tow_prepared *remote,
                               tow_prepared **prepared);

/* Once a view has its peer and regions: finds what each request would otherwise read them for. */
tow_status tow_scope_view_survey(struct tow_scope_view *view);

/* Serves tow_scope_prepare(). */
tow_status tow_prepared_of_rows(struct tow_requests *requests, struct tow_scope_view *scope,
                                tow_memory type, const tow_rows *rows, size_t count,
                                tow_prepared **prepared);

/* What a request must show the owner of these blocks, or NULL. */
static inline const struct tow_scope_key *tow_prepared_key(const tow_prepared *prepared)
{
    if (prepared->scope)
        return &prepared->scope->key;
    return prepared->peer->has_whole_key ? &prepared->peer->whole_key : NULL;
}

/* Under the peer's lock: fails, with the cause, if the peer that it was prepared for has gone. */
tow_status tow_prepared_check_open(const tow_prepared *prepared);
