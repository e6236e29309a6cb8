/* Blobs, each after a u32 size, loaded on top of each other. */
#include "support/fuzz.h"

#include "lists/envelope.h"
#include "metadata/metadata.h"

static tow_agent *agent;

static void put_size(struct tow_writer *out, size_t size)
{
    tow_put_u32(out, (uint32_t)size);
}

static void seed_nixl_blob(void)
{
    struct tow_writer out = {0};
    tow_put_u32(&out, UINT32_MAX);
    tow_envelope_begin(&out);
    tow_field_put_text(&out, "Agent", "nixl");
    tow_field_put_u64(&out, "Conns", 1);
    tow_field_put_text(&out, "t", "UCX");
    tow_field_put_text(&out, "c", "a worker's address");
    tow_field_put_text(&out, "", "MemSection");
    tow_field_put_u64(&out, "nixlSecElms", 1);
    tow_field_put_text(&out, "bknd", "UCX");
    tow_field_put_text(&out, "nixlDList", "nixlSDList");
    tow_field_put(&out, "t", &(uint32_t){0}, sizeof(uint32_t));
    tow_field_put_u64(&out, "n", 1);
    tow_field_put(&out, "", (uint64_t[]){4096, 4096, 0, 0, 0}, 33);
    fuzz_seed(out.data, out.size);
    free(out.data);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    fuzz_seed_metadata(put_size);
    seed_nixl_blob();
    agent = fuzz_agent("fuzzer", "map,ring,cma,tcp");
    return 0;
}

/* Nothing is posted, so no address in a blob is ever dialled. */
static void use_regions(const char *name, const struct tow_metadata *metadata)
{
    for (size_t i = 0; i < metadata->regions.count; i++) {
        const struct tow_region *region = metadata->regions.at[i];
        tow_block block = tow_region_block(region);
        tow_list *list = NULL;
        require(block.length && block.address + block.length > block.address);
        require(tow_list_create(region->type, &list) == TOW_OK);
        if (tow_list_add_blocks(list, &block, 1) == TOW_OK)
            tow_peer_check(agent, name, list);
        tow_list_destroy(list);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct tow_reader in = tow_reader_of(data, size);
    char names[4][TOW_NAME_MAX + 1] = {""};
    for (size_t i = 0; i < TOW_COUNT(names) && in.size; i++) {
        uint32_t wanted = tow_get_u32(&in);
        struct tow_reader blob = tow_get_part(&in, tow_min(wanted, in.size));
        if (blob.failed)
            break;
        struct tow_metadata metadata;
        tow_status parsed = tow_metadata_read(blob.data, blob.size, &metadata);
        if (tow_peer_load(agent, blob.data, blob.size, names[i]) == TOW_OK) {
            require(parsed == TOW_OK && tow_peer_check(agent, names[i], NULL) == TOW_OK);
            use_regions(names[i], &metadata);
        }
        tow_regions_release(&metadata.regions);
    }
    for (size_t i = 0; i < TOW_COUNT(names); i++)
        tow_peer_invalidate(agent, names[i]);
    return 0;
}
