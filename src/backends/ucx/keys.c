#include "backends/ucx/keys.h"

#include "backends/ucx/packed.h"
#include "backends/ucx/resources.h"
#include "engines/rma/grants.h"

enum {
    CLOSED = TOW_NO_READ | TOW_NO_WRITE
};

static unsigned rights_of(const struct tow_region *region, bool shared)
{
    unsigned denies = shared ? tow_region_denies(region) : CLOSED;
    return UCP_MEM_MAP_PROT_LOCAL_READ |
           (region->facts.writable ? UCP_MEM_MAP_PROT_LOCAL_WRITE : 0) |
           (denies & TOW_NO_READ ? 0 : UCP_MEM_MAP_PROT_REMOTE_READ) |
           (denies & TOW_NO_WRITE ? 0 : UCP_MEM_MAP_PROT_REMOTE_WRITE);
}

static tow_status fail_to_register(const ucp_mem_map_params_t *params, ucs_status_t result)
{
    bool is_limited = tow_ucx_lockable_bytes() != UINT64_MAX;
    if (is_limited)
        tow_ucx_fail_lockable();
    return tow_fail(TOW_ERR_IO, "UCX cannot register %zu bytes at %p: %s%s%s", params->length,
                    params->address, tow_ucp.status_string(result),
                    is_limited ? ", perhaps because " : "", is_limited ? tow_last_error() : "");
}

tow_status tow_ucx_key_create(struct tow_ucx_context *context, const struct tow_region *region,
                              bool shared, void **out)
{
    bool cuda = region->type == TOW_MEM_CUDA;
    if (cuda && !context->takes_cuda)
        return tow_fail(TOW_ERR_UNSUPPORTED, "this UCX has no CUDA support");
    struct tow_ucx_key *key = calloc(1, sizeof(*key));
    if (!key)
        return tow_fail_memory();
    shared &= tow_region_denies(region) != CLOSED;
    const ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = tow_pointer(region->range.start),
        .length = region->range.end - region->range.start,
        .prot = rights_of(region, shared),
        .memory_type = cuda ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
    struct tow_visit visit;
    bool entered = cuda && tow_gpu()->enter(region->facts.context, &visit) == TOW_OK;
    ucs_status_t result = tow_ucp.mem_map(context->handle, &params, &key->memory);
    if (result != UCS_OK)
        key->memory = NULL;
    else if (shared)
        result = tow_ucp.rkey_pack(context->handle, key->memory, &key->packed, &key->packed_size);
    if (entered)
        tow_gpu()->leave(&visit);
    if (result != UCS_OK) {
        tow_ucx_key_destroy(context, key);
        return fail_to_register(&params, result);
    }
    /* UCX before 1.20 packs an empty part for TCP, and newer versions refuse a key that has one. */
    if (shared && tow_ucp.minor_version < 20)
        key->packed_size = tow_ucx_rkey_trim(key->packed, key->packed_size);
    *out = key;
    return TOW_OK;
}

void tow_ucx_key_destroy(struct tow_ucx_context *context, struct tow_ucx_key *key)
{
    if (key->packed)
        tow_ucp.rkey_buffer_release(key->packed);
    if (key->memory)
        tow_ucp.mem_unmap(context->handle, key->memory);
    free(key);
}

void tow_ucx_key_pack(const void *arg, struct tow_writer *out)
{
    const struct tow_ucx_key *key = arg;
    tow_put(out, key->packed, key->packed_size);
}

tow_status tow_ucx_key_unpack(struct tow_reader bytes, const struct tow_region *region, void **out)
{
    if (!tow_ucx_rkey_is_whole(bytes))
        return tow_fail(TOW_ERR_BAD_DATA, "the metadata is damaged: a UCX key is malformed");
    return tow_rma_key_unpack(bytes, out);
}

/* Later versions of UCX read on past the key for a list of devices. The padding ends that list. */
tow_status tow_ucx_key_open(const struct tow_region *region, ucp_ep_h ep, void **out)
{
    const struct tow_rma_remote_key *key = region->keys[TOW_UCX_ID];
    uint8_t padded[TOW_UCX_RKEY_MAX + 256];
    memcpy(padded, key->packed, key->size);
    memset(padded + key->size, 0xff, 256);
    ucp_rkey_h rkey;
    ucs_status_t result = tow_ucp.ep_rkey_unpack(ep, padded, &rkey);
    if (result != UCS_OK)
        return tow_fail(TOW_ERR_IO, "UCX cannot use the key of the region at %#lx: %s",
                        region->range.start, tow_ucp.status_string(result));
    *out = rkey;
    return TOW_OK;
}

void tow_ucx_key_close(void *rkey)
{
    tow_ucp.rkey_destroy(rkey);
}
