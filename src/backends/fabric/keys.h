/* Which NICs a region is registered with, and the keys that peers get.
 *
 * Metadata has only a u32 for a region: the NICs that suit it best, or 0 if all do. The key of one
 * NIC comes with the lease, as a struct tow_fabric_key. */
#pragma once

#include "backends/fabric/nic.h"
#include "engines/rma/keys.h"

struct tow_fabric_key {
    uint64_t number;
    uint64_t origin; /* what to take off an address before the provider gets it */
};

/* Makes a struct tow_rma_key. With `shared` it is for peers too, as far as the region allows.
 * `host_gbps` is the setting. If no NIC reaches GPU memory, this thread's last error says why. */
tow_status tow_fabric_key_create(struct tow_rma_core *core, const struct tow_region *region,
                                 bool shared, uint64_t host_gbps, void **key);

/* The domain's pack() and unpack(). */
void tow_fabric_key_pack(const void *key, struct tow_writer *out);
tow_status tow_fabric_key_unpack(struct tow_reader bytes, const struct tow_region *region,
                                 void **key);

/* The driver's map(), unmap(), key_is_whole(), open_key(), reaches() and nearest(). An open key is
 * a struct tow_fabric_key from malloc. */
tow_status tow_fabric_map(struct tow_rma_context *context, void *address, size_t size,
                          struct tow_rma_mapping *mapping);
void tow_fabric_unmap(struct tow_rma_context *context, struct tow_rma_mapping *mapping);
bool tow_fabric_key_is_whole(struct tow_reader packed);
tow_status tow_fabric_key_open(void *ep, struct tow_reader packed, uint64_t address, void **rkey);
bool tow_fabric_key_reaches(const struct tow_rma_far_end *far, struct tow_reader packed);
uint32_t tow_fabric_key_nearest(const struct tow_region *region, struct tow_reader listed,
                                const struct tow_rma_card *cards, unsigned count);
