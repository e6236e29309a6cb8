#include "metadata/metadata.h"

#include "lists/envelope.h"
#include "memory/confirm.h"
#include "metadata/nixl.h"
#include "metadata/series.h"
#include "towline/peer.h"

#define BACKEND_NAME "TOWLINE"

enum {
    FORMAT_VERSION = 1,
    SERIES_VERSION = 2, /* of a field that holds a series of regions */
    SINGLES_MAX = 512,  /* up to this many regions take little room with a field for each */
    READ_ONLY = 1,
    ALONE = 2,
    WITH_CONNECTION = 4,
    UNREADABLE = 8,
    HIGH_DOMAINS_ID = 255 /* of a part that holds all of a region's domains, as a u32 */
};

static uint32_t name_checksum(const char *name)
{
    return tow_crc32c(0, name, strlen(name) + 1);
}

static uint32_t region_checksum(uint32_t of_name, uint32_t type)
{
    return tow_crc32c(of_name, &type, sizeof(type));
}

/* Ends a field with the checksum of its bytes. */
static void end_with_checksum(struct tow_writer *out, size_t start, uint32_t seed)
{
    tow_put_checksum(out, start, seed);
    tow_field_close(out, start);
}

/* One backend's part of a field: its id, a u32 length, its bytes. */
static size_t open_part(struct tow_writer *out, size_t id)
{
    tow_put_u8(out, (uint8_t)id);
    return tow_part_open(out);
}

void tow_metadata_write_keys(const struct tow_region *region, struct tow_writer *out)
{
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (!tow_backends[id] || !tow_domain_packs(&tow_backends[id]->domain, region->keys[id]))
            continue;
        size_t part = open_part(out, id);
        tow_backends[id]->domain.pack(region->keys[id], out);
        tow_part_close(out, part);
    }
}

static tow_status write_connection(const struct tow_identity *identity,
                                   const struct tow_registry *registry, uint64_t region_count,
                                   enum tow_coverage coverage, struct tow_writer *out)
{
    tow_field_put_text(out, "t", BACKEND_NAME);
    size_t start = tow_field_open(out, "c");
    tow_put_u8(out, FORMAT_VERSION);
    tow_put_u64(out, identity->incarnation);
    tow_put(out, identity->secret, sizeof(identity->secret));
    tow_put_u8(out, coverage == TOW_ALL_REGIONS);
    tow_put_u64(out, registry->last_serial);
    tow_put_u64(out, registry->table.deaths);
    tow_put_u64(out, region_count);
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (!registry->instances.at[id] || !tow_backends[id]->address)
            continue;
        size_t part = open_part(out, id);
        tow_status status = tow_backends[id]->address(registry->instances.at[id], out);
        if (status != TOW_OK)
            return status;
        tow_part_close(out, part);
    }
    end_with_checksum(out, start, name_checksum(identity->name));
    return TOW_OK;
}

static void write_region(const struct tow_registry *registry, struct tow_region *region,
                         uint64_t incarnation, uint8_t flags, struct tow_writer *out)
{
    tow_region_confirm(region);
    tow_block block = tow_region_block(region);
    bool alone = !tow_table_overlap(&registry->table, region, TOW_SCOPED_SERIAL);
    tow_put(out, &block, sizeof(block));
    tow_put_u8(out, FORMAT_VERSION);
    tow_put_u64(out, incarnation);
    tow_put_u64(out, region->serial);
    unsigned denies = tow_region_denies(region);
    tow_put_u8(out, flags | (denies & TOW_NO_WRITE ? READ_ONLY : 0) |
                        (denies & TOW_NO_READ ? UNREADABLE : 0) | (alone ? ALONE : 0));
    tow_put_u8(out, (uint8_t)region->domains);
    if (region->domains != TOW_ALL_DOMAINS && region->domains > UINT8_MAX) {
        size_t part = open_part(out, HIGH_DOMAINS_ID);
        tow_put_u32(out, region->domains);
        tow_part_close(out, part);
    }
    if (denies != (TOW_NO_READ | TOW_NO_WRITE))
        tow_metadata_write_keys(region, out);
}

/* NIXL expects every field of a section to start with a block. */
static void write_series(const struct tow_registry *registry, struct tow_region *const *regions,
                         size_t count, uint64_t incarnation, uint8_t flags, struct tow_writer *out)
{
    struct tow_writer record = {0}, last = {0};
    tow_block first = tow_region_block(*regions);
    tow_put(out, &first, sizeof(first));
    tow_put_u8(out, SERIES_VERSION);
    for (size_t i = 0; i < count; i++) {
        write_region(registry, regions[i], incarnation, flags, &record);
        tow_series_put(out, &record, &last);
    }
    free(record.data);
    free(last.data);
}

static void write_sections(const struct tow_identity *identity, const struct tow_registry *registry,
                           const struct tow_regions *regions, uint8_t flags, struct tow_writer *out)
{
    uint64_t counts[TOW_MEMORY_TYPES] = {0}, sections = 0;
    for (size_t i = 0; i < regions->count; i++)
        sections += counts[regions->at[i]->type]++ == 0;
    tow_field_put_text(out, "", "MemSection");
    size_t count_at = tow_field_open(out, "nixlSecElms");
    tow_put_u64(out, 0);
    tow_field_close(out, count_at);
    for (size_t i = 0; i < regions->count;) {
        uint32_t type = regions->at[i]->type;
        uint32_t seed = region_checksum(name_checksum(identity->name), type);
        tow_field_put_text(out, "bknd", BACKEND_NAME);
        tow_field_put_text(out, "nixlDList", "nixlSDList");
        tow_field_put(out, "t", &type, sizeof(type));
        size_t per_field = regions->count > SINGLES_MAX ? counts[type] : 1;
        tow_field_put_u64(out, "n", per_field == 1 ? counts[type] : 1);
        for (size_t end = i + counts[type]; i < end; i += per_field) {
            size_t start = tow_field_open(out, "");
            if (per_field == 1)
                write_region(registry, regions->at[i], identity->incarnation, flags, out);
            else
                write_series(registry, regions->at + i, per_field, identity->incarnation, flags,
                             out);
            end_with_checksum(out, start, seed);
        }
    }
    const struct tow_backend *for_nixl = tow_nixl_backend_of(registry);
    sections += for_nixl ? tow_nixl_write_sections(for_nixl, regions, out) : 0;
    tow_patch(out, count_at, &sections, sizeof(sections));
}

tow_status tow_metadata_write(const struct tow_identity *identity,
                              const struct tow_registry *registry,
                              const struct tow_regions *regions, enum tow_coverage coverage,
                              struct tow_writer *out)
{
    tow_envelope_begin(out);
    tow_field_put_text(out, "Agent", identity->name);
    const struct tow_backend *for_nixl = identity->is_scoped ? NULL : tow_nixl_backend_of(registry);
    tow_field_put_u64(out, "Conns", coverage == TOW_REGIONS_ONLY ? 0 : 1 + !!for_nixl);
    if (coverage != TOW_REGIONS_ONLY) {
        tow_status status = write_connection(identity, registry, regions->count, coverage, out);
        if (status != TOW_OK)
            return status;
        if (for_nixl)
            tow_nixl_write_connection(for_nixl, registry->instances.at[for_nixl->id], out);
    }
    write_sections(identity, registry, regions, coverage == TOW_REGIONS_ONLY ? 0 : WITH_CONNECTION,
                   out);
    return out->failed ? tow_fail_memory() : TOW_OK;
}

static tow_status damaged(const char *what)
{
    return tow_fail(TOW_ERR_BAD_DATA, "the metadata is damaged: %s", what);
}

static tow_status check_version(struct tow_reader *field)
{
    uint8_t version = tow_get_u8(field);
    if (version == FORMAT_VERSION)
        return TOW_OK;
    return tow_fail(TOW_ERR_UNSUPPORTED,
                    "the metadata has format version %u; this Towline reads %d to %d", version,
                    FORMAT_VERSION, SERIES_VERSION);
}

/* Splits the rest of a field by backend id. The parts of unknown backends are skipped. */
static bool read_parts(struct tow_reader *field, struct tow_reader *parts, uint32_t *domains)
{
    while (!field->failed && field->size) {
        uint8_t id = tow_get_u8(field);
        struct tow_reader part = tow_get_part(field, tow_get_u32(field));
        if (id < tow_backends_end && tow_backends[id])
            parts[id] = part;
        if (id == HIGH_DOMAINS_ID && domains)
            *domains = tow_get_u32(&part);
    }
    return !field->failed;
}

static tow_status unpack_keys(const struct tow_reader *parts, struct tow_region *region)
{
    tow_status status = TOW_OK;
    for (size_t id = 0; status == TOW_OK && id < tow_backends_end; id++) {
        if (parts[id].data && tow_backends[id]->domain.unpack)
            status = tow_backends[id]->domain.unpack(parts[id], region, &region->keys[id]);
    }
    return status;
}

tow_status tow_metadata_read_keys(struct tow_reader keys, struct tow_region *region)
{
    struct tow_reader parts[TOW_BACKENDS_MAX];
    memset(parts, 0, tow_backends_end * sizeof(*parts));
    return read_parts(&keys, parts, NULL) ? unpack_keys(parts, region)
                                          : damaged("a region's keys are cut short");
}

static tow_status read_connection(struct tow_reader field, struct tow_metadata *metadata,
                                  uint64_t *region_count)
{
    if (!tow_take_checksum(&field, name_checksum(metadata->name)))
        return damaged("the checksum of its name and connection is wrong");
    tow_status status = check_version(&field);
    if (status != TOW_OK)
        return status;
    metadata->identity.incarnation = tow_get_u64(&field);
    tow_get(&field, metadata->identity.secret, sizeof(metadata->identity.secret));
    metadata->coverage = tow_get_u8(&field) ? TOW_ALL_REGIONS : TOW_SOME_REGIONS;
    metadata->last_serial = tow_get_u64(&field);
    metadata->deaths = tow_get_u64(&field);
    *region_count = tow_get_u64(&field);
    return read_parts(&field, metadata->addresses, NULL) ? TOW_OK
                                                         : damaged("its connection is cut short");
}

static tow_status read_region(struct tow_reader field, uint32_t type, struct tow_metadata *metadata)
{
    tow_block block;
    tow_get(&field, &block, sizeof(block));
    tow_status status = check_version(&field);
    if (status != TOW_OK)
        return status;
    uint64_t incarnation = tow_get_u64(&field), serial = tow_get_u64(&field);
    uint8_t flags = tow_get_u8(&field);
    uint32_t domains = tow_get_u8(&field);
    domains = domains == UINT8_MAX ? TOW_ALL_DOMAINS : domains;
    struct tow_reader parts[TOW_BACKENDS_MAX];
    memset(parts, 0, tow_backends_end * sizeof(*parts));
    if (metadata->coverage == TOW_REGIONS_ONLY && metadata->regions.count == 0)
        metadata->identity.incarnation = incarnation;
    if (!read_parts(&field, parts, &domains) || type >= TOW_MEMORY_TYPES || serial == 0 ||
        block.address + block.length <= block.address)
        return damaged("a region is malformed");
    if ((flags & WITH_CONNECTION) && metadata->coverage == TOW_REGIONS_ONLY)
        return damaged("its connection is missing");
    if (incarnation != metadata->identity.incarnation)
        return damaged("it mixes the regions of two agents");
    struct tow_region *region;
    status = tow_regions_add_new(&metadata->regions, (tow_memory)type, &block, &region);
    if (status != TOW_OK)
        return status;
    region->serial = serial;
    region->domains = domains;
    region->facts.writable = !(flags & READ_ONLY);
    region->denies = flags & UNREADABLE ? TOW_NO_READ : 0;
    region->uses = (flags & ALONE) != 0;
    return unpack_keys(parts, region);
}

/* A field of a section, which holds one region or a series. */
static tow_status read_regions(struct tow_reader field, uint32_t type, uint32_t seed,
                               struct tow_metadata *metadata)
{
    if (!tow_take_checksum(&field, seed))
        return damaged("the checksum of a region is wrong");
    struct tow_reader series = field;
    tow_get_part(&series, sizeof(tow_block));
    if (tow_get_u8(&series) != SERIES_VERSION)
        return read_region(field, type, metadata);
    struct tow_writer record = {0};
    tow_status status = TOW_OK;
    while (status == TOW_OK && series.size) {
        tow_series_get(&series, &record);
        if (record.failed)
            status = tow_fail_memory();
        else if (series.failed)
            status = damaged("a series of regions is cut short");
        else
            status = read_region(tow_reader_of(record.data, record.size), type, metadata);
    }
    free(record.data);
    return status;
}

static tow_status read_section(struct tow_reader *blob, struct tow_metadata *metadata)
{
    struct tow_reader backend = tow_field_get(blob, "bknd");
    uint32_t type;
    tow_field_expect(blob, "nixlDList", "nixlSDList");
    tow_field_get_exact(blob, "t", &type, sizeof(type));
    uint32_t seed = region_checksum(name_checksum(metadata->name), type);
    tow_status status = TOW_OK;
    for (uint64_t left = tow_field_get_u64(blob, "n"); status == TOW_OK && left && !blob->failed;
         left--) {
        struct tow_reader field = tow_field_get(blob, "");
        if (!field.failed && metadata->identity.is_nixl)
            status = tow_nixl_read_region(backend, field, type, metadata);
        else if (!field.failed && tow_reader_is(&backend, BACKEND_NAME))
            status = read_regions(field, type, seed, metadata);
    }
    return status;
}

static tow_status read_name(struct tow_reader *blob, struct tow_metadata *metadata)
{
    tow_envelope_enter(blob);
    if (blob->failed)
        return tow_fail(TOW_ERR_BAD_DATA, "these bytes are not metadata: the header is missing");
    struct tow_reader name = tow_field_get(blob, "Agent");
    if (name.size == 0 || name.size > TOW_NAME_MAX || memchr(name.data, 0, name.size))
        return damaged("it has no valid agent name");
    tow_get(&name, metadata->name, name.size);
    metadata->identity.name = metadata->name;
    return TOW_OK;
}

static tow_status read_entries(struct tow_reader blob, struct tow_metadata *metadata)
{
    uint64_t region_count = 0;
    tow_status status = read_name(&blob, metadata);
    for (uint64_t left = tow_field_get_u64(&blob, "Conns");
         status == TOW_OK && left && !blob.failed; left--) {
        struct tow_reader backend = tow_field_get(&blob, "t"), field = tow_field_get(&blob, "c");
        if (!field.failed && metadata->identity.is_nixl)
            tow_nixl_read_connection(backend, field, metadata);
        else if (!field.failed && tow_reader_is(&backend, BACKEND_NAME))
            status = read_connection(field, metadata, &region_count);
    }
    tow_field_expect(&blob, "", "MemSection");
    for (uint64_t left = tow_field_get_u64(&blob, "nixlSecElms");
         status == TOW_OK && left && !blob.failed; left--)
        status = read_section(&blob, metadata);

    if (status != TOW_OK)
        return status;
    if (!tow_reader_done(&blob))
        return damaged(blob.failed ? "a field is missing or cut short" : "bytes follow its end");
    if (metadata->coverage != TOW_REGIONS_ONLY && !metadata->identity.is_nixl &&
        metadata->regions.count != region_count)
        return damaged("some of its regions are missing");
    if (metadata->coverage == TOW_REGIONS_ONLY && metadata->regions.count == 0)
        return tow_fail(TOW_ERR_NO_ROUTE,
                        "the metadata of \"%s\" has no " BACKEND_NAME " section and none for UCX",
                        metadata->name);
    return TOW_OK;
}

tow_status tow_metadata_read(const void *bytes, size_t size, struct tow_metadata *metadata)
{
    *metadata = (struct tow_metadata){0};
    if (size > TOW_METADATA_MAX)
        return tow_fail(TOW_ERR_LIMIT, "metadata has at most %u bytes", TOW_METADATA_MAX);
    tow_status status = read_entries(tow_reader_of(bytes, size), metadata);
    if (status != TOW_ERR_NO_ROUTE)
        return status;
    metadata->identity.is_nixl = true;
    return read_entries(tow_reader_of(bytes, size), metadata);
}

tow_status tow_metadata_identify(const void *blob, size_t size, char *name, uint64_t *incarnation)
{
    if (!blob)
        return tow_fail_null();
    struct tow_metadata metadata;
    tow_status status = tow_metadata_read(blob, size, &metadata);
    if (status == TOW_OK && name)
        tow_text_copy(name, TOW_NAME_MAX + 1, metadata.name);
    if (status == TOW_OK && incarnation)
        *incarnation = metadata.identity.incarnation;
    tow_regions_release(&metadata.regions);
    return status;
}
