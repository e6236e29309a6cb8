#ifndef TOW_CORE_PREPARED_H
#define TOW_CORE_PREPARED_H

#include "core/peer.h"
#include "memory/binding.h"
#include "towline/list.h"

struct tow_prepared {
    struct tow_ref ref;
    struct tow_peer *peer;
    uint64_t life; /* of the peer */
    tow_memory type;
    bool cached; /* some of its regions may be the cache's */
    struct tow_binding binding;
};

/* Under the peer's lock: fails, with the cause, if the peer that it was prepared for has gone. */
tow_status tow_prepared_check_open(const tow_prepared *prepared);

#endif
