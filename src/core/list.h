#ifndef TOW_CORE_LIST_H
#define TOW_CORE_LIST_H

#include "core/peer.h"
#include "memory/binding.h"
#include "towline/list.h"

/* The list's blocks as they are now, with a reference. */
struct tow_runs *tow_list_snapshot(const tow_list *list);

struct tow_prepared {
    struct tow_ref ref;
    struct tow_peer *peer;
    tow_memory type;
    struct tow_binding binding;
};

#endif
