/* The owner's side of direct copies: the memory domain of the shm backend. */
#ifndef TOW_BACKENDS_SHM_GRANTS_H
#define TOW_BACKENDS_SHM_GRANTS_H

#include "backends/shm/one_sided.h"
#include "engines/wire/handshake.h"

#include <pthread.h>

/* Hands out small numbers, and takes them back without allocating. */
struct tow_slots {
    uint32_t *free;
    size_t free_count, capacity;
    uint32_t used;
};

struct tow_grantor {
    struct tow_services *services;
    int grants_fd;
    struct tow_grants *grants;
    unsigned shared_types;
    struct tow_slots region_slots;
    struct tow_facts unshareable; /* the last file that could not be opened */

    pthread_mutex_t lock;
    struct tow_slots file_slots;
    struct tow_ranges files;       /* by inode, each from 0 to its size */
    struct tow_ranges files_by_id; /* the id is a range's start */
    struct tow_ranges guests; /* by number: all in space 0, and each in the space of its name */
    uint64_t last_file_id, last_guest;
};

/* Peers may map the types of memory in `maps`, and with `copies` use the kernel's copy. It must be
 * destroyed even if this fails. */
tow_status tow_grantor_init(struct tow_grantor *grantor, struct tow_services *services,
                            unsigned maps, bool copies);
void tow_grantor_destroy(struct tow_grantor *grantor);

/* Serves a peer's socket until it closes or the loop stops. */
void tow_grantor_serve(struct tow_grantor *grantor, int fd, const struct tow_hello *hello);

/* As in struct tow_backend. */
void tow_grantor_fence(void *grantor, const char *name);
tow_status tow_grantor_await_fence(void *grantor, const char *name, uint64_t deadline);

/* The operations of struct tow_domain_ops. Their first argument is a grantor. */
tow_status tow_grant_add(void *grantor, const struct tow_region *region, void **key);
void tow_grant_revoke(void *grantor, void *key);
void tow_grant_remove(void *grantor, void *key);
void tow_grant_pack(const void *key, struct tow_writer *out);
tow_status tow_grant_drain(void *grantor, struct tow_region *const *regions, size_t count,
                           uint64_t deadline);
tow_status tow_grant_unpack(struct tow_reader bytes, const struct tow_region *region, void **key);

#endif
