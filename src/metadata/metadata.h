/* The metadata format, which docs/formats.md describes. */
#pragma once

#include "memory/registry.h"

enum tow_coverage {
    TOW_REGIONS_ONLY, /* some regions, and no way to reach the agent */
    TOW_SOME_REGIONS,
    TOW_ALL_REGIONS
};

/* Under the registry's lock. `regions` are grouped by type. */
tow_status tow_metadata_write(const struct tow_identity *identity,
                              const struct tow_registry *registry,
                              const struct tow_regions *regions, enum tow_coverage coverage,
                              struct tow_writer *out);

/* Under the registry's lock. Writes the part of each domain that has a key for the region. */
void tow_metadata_write_keys(const struct tow_region *region, struct tow_writer *out);

/* Gives a peer's region the keys that tow_metadata_write_keys() wrote. */
tow_status tow_metadata_read_keys(struct tow_reader keys, struct tow_region *region);

struct tow_metadata {
    char name[TOW_NAME_MAX + 1];
    struct tow_identity identity;
    enum tow_coverage coverage;
    uint64_t last_serial, deaths;                  /* of the owner's registry at the export */
    struct tow_reader addresses[TOW_BACKENDS_MAX]; /* these point into the blob */
    /* `uses` is 1 in a region that overlapped no other at its owner. In a blob of NIXL's, a
     * region's serial is the checksum of its key, and the incarnation is 0 if there is no
     * connection. */
    struct tow_regions regions;
};

/* Parses and checks all of a blob. The caller releases `regions` whatever the outcome. */
tow_status tow_metadata_read(const void *blob, size_t size, struct tow_metadata *metadata);
