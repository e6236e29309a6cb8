/* A prepared list: blocks that have been tied to the regions of one peer. */
#pragma once

#include "memory/binding.h"
#include "requests/requests.h"
#include "towline/list.h"

struct tow_prepared {
    struct tow_ref ref;
    struct tow_requests *requests;
    struct tow_peer *peer;
    uint64_t revivals; /* the peer's count when the list was prepared */
    tow_memory type;
    bool cached; /* some of its regions may be the cache's */
    struct tow_binding binding;
};

/* With `remote`, the list is the local side of requests with that, and need not be registered. */
tow_status tow_prepared_create(struct tow_requests *requests, struct tow_peer *peer,
                               const tow_list *list, const tow_prepared *remote,
                               tow_prepared **prepared);

/* Under the peer's lock: fails, with the cause, if the peer that it was prepared for has gone. */
tow_status tow_prepared_check_open(const tow_prepared *prepared);
