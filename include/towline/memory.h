/* Allocating and registering memory. */
#ifndef TOWLINE_MEMORY_H
#define TOWLINE_MEMORY_H

#include "towline/list.h"

/* Zeroed, page-aligned host memory that peers on this host can map. It belongs to no agent and
 * must be registered like any other. Each allocation holds at most one descriptor, and
 * registering it adds none. A fork shares it. */
TOW_API tow_status tow_alloc(size_t size, void **address);
TOW_API tow_status tow_free(void *address);

enum {
    /* Refuse to write here. Memory that is mapped read-only gets this without asking. */
    TOW_REGISTER_READ_ONLY = 1 << 0,
    /* What peers may not do; the agent's own requests may. Where regions overlap, a block gets the
     * rights of the one that has the most. */
    TOW_REGISTER_NO_PEER_READ = 1 << 1,
    TOW_REGISTER_NO_PEER_WRITE = 1 << 2,
    /* Turn a large private range into memory that peers can map, until it is deregistered. Unless
     * the kernel allows userfaultfd, a write during those two calls may be lost. See
     * docs/adoption.md. */
    TOW_REGISTER_ADOPT = 1 << 3,
};

/* Regions may overlap, nest and repeat; a range registered twice lasts until it is deregistered
 * twice. The list form registers each block as a region, all or none. */
TOW_API tow_status tow_register(tow_agent *agent, const void *address, size_t length,
                                unsigned flags);
TOW_API tow_status tow_register_list(tow_agent *agent, const tow_list *list, unsigned flags);

/* Matches regions by value; if one is unknown, nothing changes. Active requests that use a region
 * fail, and on success nobody touches it again. If a peer is frozen inside a one-sided copy, this
 * blocks for the agent's timeout and returns TOW_ERR_TIMEOUT, naming the peer: keep the memory
 * until a repeat of the call succeeds. */
TOW_API tow_status tow_deregister(tow_agent *agent, const void *address, size_t length);
TOW_API tow_status tow_deregister_list(tow_agent *agent, const tow_list *list);

typedef struct tow_memory_info {
    tow_memory type;
    bool usable;
    char detail[256]; /* what it offers, or why it is off */
} tow_memory_info;

/* Describes memory kind number `index`. TOW_ERR_NOT_FOUND past the last one. */
TOW_API tow_status tow_memory_kind(size_t index, tow_memory_info *info);

#endif
