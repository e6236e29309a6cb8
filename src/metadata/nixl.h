/* The entries of a blob that NIXL reads and writes: those of a backend with a NIXL name. */
#pragma once

#include "metadata/metadata.h"

/* NULL if the agent has no such backend open. */
const struct tow_backend *tow_nixl_backend_of(const struct tow_registry *registry);

void tow_nixl_write_connection(const struct tow_backend *backend, void *instance,
                               struct tow_writer *out);

/* Returns how many it wrote. */
uint64_t tow_nixl_write_sections(const struct tow_backend *backend,
                                 const struct tow_regions *regions, struct tow_writer *out);

/* These skip the entries of other backends. */
void tow_nixl_read_connection(struct tow_reader name, struct tow_reader field,
                              struct tow_metadata *metadata);
tow_status tow_nixl_read_region(struct tow_reader name, struct tow_reader field, uint32_t type,
                                struct tow_metadata *metadata);
