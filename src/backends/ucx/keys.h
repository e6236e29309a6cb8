/* Registrations with UCX, and its packed keys. */
#pragma once

#include "backends/ucx/context.h"
#include "engines/rma/keys.h"

/* Makes a struct tow_rma_key. With `shared` it is for peers too, as far as the region allows. If no
 * NIC reaches GPU memory, this thread's last error says why. */
tow_status tow_ucx_key_create(struct tow_rma_core *core, const struct tow_region *region,
                              bool shared, void **key);

/* The domain's pack(), is_blank() and unpack(). Metadata has only the main context's key. Those of
 * the NICs come with the leases. */
void tow_ucx_key_pack(const void *key, struct tow_writer *out);
bool tow_ucx_key_is_blank(const void *key);
tow_status tow_ucx_key_unpack(struct tow_reader bytes, const struct tow_region *region, void **key);

/* The driver's map(), unmap(), open_key(), close_key(), reaches() and nearest(). */
tow_status tow_ucx_map(struct tow_rma_context *context, void *address, size_t size,
                       struct tow_rma_mapping *mapping);
void tow_ucx_unmap(struct tow_rma_context *context, struct tow_rma_mapping *mapping);
tow_status tow_ucx_key_open(void *ep, struct tow_reader packed, uint64_t address, void **rkey);
void tow_ucx_key_close(void *rkey);
bool tow_ucx_key_reaches(const struct tow_rma_far_end *far, struct tow_reader packed);
uint32_t tow_ucx_key_nearest(const struct tow_region *region, struct tow_reader listed,
                             const struct tow_rma_card *cards, unsigned count);
