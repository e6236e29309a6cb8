#include "metadata/scope_blob.h"

#include "memory/confirm.h"
#include "towline/peer.h"

static const char magic[8] = "TOWSCOP1";

static void write_region(struct tow_region *region, bool writable, struct tow_writer *out)
{
    tow_region_confirm(region);
    tow_block block = tow_region_block(region);
    tow_put_u8(out, (uint8_t)region->type);
    tow_put_u8(out, writable && region->facts.writable);
    tow_put(out, &block, sizeof(block));
    tow_put_u64(out, region->serial);
    size_t start = tow_part_open(out);
    tow_metadata_write_keys(region, out);
    tow_part_close(out, start);
}

tow_status tow_scope_blob_write(const struct tow_identity *identity,
                                const struct tow_registry *registry,
                                const struct tow_regions *regions, const struct tow_scope_key *key,
                                bool writable, struct tow_writer *out)
{
    tow_put(out, magic, sizeof(magic));
    tow_put(out, key, sizeof(*key));
    tow_put_u8(out, writable);
    size_t start = tow_part_open(out);
    tow_status status =
        tow_metadata_write(identity, registry, &(struct tow_regions){0}, TOW_SOME_REGIONS, out);
    tow_part_close(out, start);
    tow_put_u32(out, (uint32_t)regions->count);
    for (size_t i = 0; i < regions->count; i++)
        write_region(regions->at[i], writable, out);
    tow_put_checksum(out, 0, 0);
    return status;
}

static tow_status damaged(const char *what)
{
    return tow_fail(TOW_ERR_BAD_DATA, "the scope's blob is damaged: %s", what);
}

static tow_status read_region(struct tow_reader *in, struct tow_scope_blob *blob)
{
    tow_memory type = tow_get_u8(in);
    bool writable = tow_get_u8(in);
    tow_block block;
    tow_get(in, &block, sizeof(block));
    uint64_t serial = tow_get_u64(in);
    struct tow_reader keys = tow_get_part(in, tow_get_u32(in));
    if (in->failed || (type != TOW_MEM_HOST && type != TOW_MEM_CUDA) ||
        !(serial & TOW_SCOPED_SERIAL) || block.address + block.length <= block.address)
        return damaged("an area is malformed");
    struct tow_region *region;
    tow_status status = tow_regions_add_new(&blob->regions, type, &block, &region);
    if (status != TOW_OK)
        return status;
    region->serial = serial;
    region->facts.writable = writable;
    return tow_metadata_read_keys(keys, region);
}

tow_status tow_scope_blob_read(const void *bytes, size_t size, struct tow_scope_blob *blob)
{
    blob->regions = (struct tow_regions){0};
    if (size > TOW_METADATA_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a scope's blob has at most %u bytes", TOW_METADATA_MAX);
    if (size < sizeof(magic) || memcmp(bytes, magic, sizeof(magic)) != 0)
        return tow_fail(TOW_ERR_BAD_DATA, "these bytes are not the blob of a scope");
    struct tow_reader in = tow_reader_of(bytes, size);
    if (!tow_take_checksum(&in, 0))
        return damaged("its checksum is wrong");
    tow_get_part(&in, sizeof(magic));
    tow_get(&in, &blob->key, sizeof(blob->key));
    blob->writable = tow_get_u8(&in);
    struct tow_reader owner = tow_get_part(&in, tow_get_u32(&in));
    if (in.failed || !blob->key.number)
        return damaged("its head is malformed");
    tow_status status = tow_metadata_read(owner.data, owner.size, &blob->owner);
    bool is_bare = !blob->owner.regions.count && !blob->owner.identity.is_nixl &&
                   blob->owner.coverage == TOW_SOME_REGIONS;
    tow_regions_release(&blob->owner.regions);
    if (status == TOW_OK && !is_bare)
        return damaged("it does not say how to reach its agent");
    blob->owner.identity.is_scoped = true;
    for (uint32_t left = tow_get_u32(&in); status == TOW_OK && left; left--)
        status = read_region(&in, blob);
    return status != TOW_OK || tow_reader_done(&in) ? status : damaged("its size is wrong");
}
