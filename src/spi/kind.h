/* A memory kind: where bytes live. */
#ifndef TOW_SPI_KIND_H
#define TOW_SPI_KIND_H

#include "towline/types.h"

/* What a kind knows about a range. */
struct tow_facts {
    bool writable;
    bool driver_owned; /* mapped from a device, so another process cannot pin its pages */
    /* If the whole range is one stretch of a shared file: which, and where it starts there. */
    bool shared;
    uint64_t file_device, file_inode, file_offset;
};

struct tow_kind {
    tow_memory type;

    /* Writes what the kind offers to `detail`, or fails with the reason that it is off. */
    tow_status (*query)(char *detail, size_t size);

    /* Fails if the range is not all of this kind. `*scratch` starts NULL and carries what one call
     * learnt to the next, until it is given to detect_end(). */
    tow_status (*detect)(void **scratch, uint64_t address, uint64_t length,
                         struct tow_facts *facts);
    void (*detect_end)(void *scratch);

    /* Opens the file behind shared memory, if others can map it. The caller closes `*fd`. */
    tow_status (*open_shared)(uint64_t address, const struct tow_facts *facts, int *fd);

    tow_status (*alloc)(size_t size, void **address);
    tow_status (*free)(void *address);
};

/* NULL if there is no such kind. */
const struct tow_kind *tow_kind_of(tow_memory type);

#endif
