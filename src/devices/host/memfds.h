/* The memfds behind allocated and adopted memory, by inode. Sharing such memory with a peer borrows
 * the descriptor that is held here, so a registration needs none of its own. */
#pragma once

#include "base/ranges.h"
#include "spi/device.h"

struct tow_memfd {
    struct tow_range key; /* the device as its space, and the inode as its start */
    int fd;               /* -1 once it has been given up */
    uint64_t edition;
};

/* Creates a file as tow_memfd_create() does. */
tow_status tow_memfd_open(const char *name, uint64_t size, unsigned flags, struct tow_memfd **file);

/* Closes the descriptor of a file that stays mapped. Peers can no longer map it. */
void tow_memfd_give_up(struct tow_memfd *file);

/* NULL is fine. */
void tow_memfd_close(struct tow_memfd *file);

/* Whether the file is one of these. If so, and unless `reachable` is NULL, that is set to whether
 * it still has its descriptor. */
bool tow_memfd_is_ours(uint64_t device, uint64_t inode, bool *reachable);

/* Gives a new descriptor for the file that `facts` names, which writes only if they allow it.
 * TOW_ERR_NOT_FOUND if the file is not one of these or has no descriptor. */
tow_status tow_memfd_lend(const struct tow_facts *facts, int *fd);

/* edition() of struct tow_device. */
uint64_t tow_memfd_edition(const struct tow_facts *facts);
