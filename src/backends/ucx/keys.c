#include "backends/ucx/keys.h"

#include "backends/ucx/packed.h"
#include "base/log.h"
#include "engines/rma/rail.h"
#include "net/lockable.h"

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

static tow_status map(struct tow_ucx_context *context, const ucp_mem_map_params_t *params,
                      bool packs, struct tow_rma_mapping *mapping)
{
    *mapping = (struct tow_rma_mapping){0};
    ucp_mem_h memory;
    ucs_status_t result = tow_ucp.mem_map(context->handle, params, &memory);
    mapping->memory = result == UCS_OK ? memory : NULL;
    if (result == UCS_OK && packs)
        result = tow_ucp.rkey_pack(context->handle, mapping->memory, &mapping->packed,
                                   &mapping->packed_size);
    if (result != UCS_OK) {
        tow_ucx_unmap(&context->base, mapping);
        return tow_fail_to_register("UCX", (uintptr_t)params->address, params->length,
                                    tow_ucp.status_string(result));
    }
    /* UCX before 1.20 packs an empty part for TCP, and newer versions refuse a key that has one. */
    if (packs && tow_ucp.minor_version < 20)
        mapping->packed_size = tow_ucx_rkey_trim(mapping->packed, mapping->packed_size);
    return TOW_OK;
}

static ucp_mem_map_params_t params_for(void *address, size_t size, unsigned rights)
{
    return (ucp_mem_map_params_t){
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = address,
        .length = size,
        .prot = rights,
        .memory_type = UCS_MEMORY_TYPE_HOST};
}

tow_status tow_ucx_map(struct tow_rma_context *context, void *address, size_t size,
                       struct tow_rma_mapping *mapping)
{
    const ucp_mem_map_params_t params =
        params_for(address, size,
                   UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                       UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE);
    return map(tow_ucx_context_of(context), &params, true, mapping);
}

static void drop_packed(struct tow_rma_mapping *mapping)
{
    if (mapping->packed)
        tow_ucp.rkey_buffer_release(mapping->packed);
    mapping->packed = NULL;
    mapping->packed_size = 0;
}

void tow_ucx_unmap(struct tow_rma_context *context, struct tow_rma_mapping *mapping)
{
    drop_packed(mapping);
    if (mapping->memory)
        tow_ucp.mem_unmap(tow_ucx_context_of(context)->handle, mapping->memory);
    mapping->memory = NULL;
}

/* UCX is left to find the type, since it must treat managed and stream-ordered memory in other ways
 * than plain memory. It gives the NIC a dmabuf where both drivers can, and passes over a NIC that
 * has no GPUDirect. Only the packed key tells what it has done. */
static tow_status map_gpu(struct tow_ucx_context *context, ucp_mem_map_params_t *params,
                          struct tow_rma_key *key)
{
    struct tow_rma_mapping *mapping = &key->mappings[context->base.number];
    struct tow_visit visit;
    if (!context->takes_cuda)
        return tow_fail(TOW_ERR_UNSUPPORTED, "this UCX has no CUDA support");
    tow_status status = tow_gpu()->enter(key->gpu, &visit);
    if (status != TOW_OK)
        return status;
    params->field_mask &= ~(uint64_t)UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    status = map(context, params, true, mapping);
    tow_gpu()->leave(&visit);
    if (status != TOW_OK)
        return status;
    if (tow_ucx_rkey_is_host(mapping->packed)) {
        tow_ucx_unmap(&context->base, mapping);
        return tow_fail(TOW_ERR_UNSUPPORTED, "UCX takes it for host memory");
    }
    if (!(tow_ucx_rkey_domains(mapping->packed) & context->nics))
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "no NIC reaches it, which takes memory that is neither managed nor "
                        "stream-ordered, and drivers with dmabuf or the module nvidia-peermem");
    key->on_nics |= UINT64_C(1) << context->base.number;
    return TOW_OK;
}

/* The main context gives GPU memory only to the NICs that are nearest to it, and the NICs' own
 * contexts follow that choice. The other links stage the memory, which is faster than letting their
 * NICs reach across the host. */
static bool suits(const struct tow_ucx_context *nic, const struct tow_rma_key *key)
{
    return !key->gpu ||
           (key->on_nics && (tow_ucx_rkey_domains(key->mappings->packed) >> nic->domain & 1));
}

static void map_for_nics(struct tow_rma_core *core, ucp_mem_map_params_t *params, bool shared,
                         struct tow_rma_key *key)
{
    static atomic_bool warned;
    for (unsigned i = 1; i < core->context_count; i++) {
        struct tow_ucx_context *nic = tow_ucx_context_of(core->contexts[i]);
        if (suits(nic, key) && (key->gpu ? map_gpu(nic, params, key)
                                         : map(nic, params, shared, &key->mappings[i])) != TOW_OK)
            tow_log(atomic_exchange(&warned, true) ? TOW_LOG_INFO : TOW_LOG_WARN,
                    "the links of %s will copy the region at %p: %s", nic->base.device,
                    params->address, tow_last_error());
    }
}

tow_status tow_ucx_key_create(struct tow_rma_core *core, const struct tow_region *region,
                              bool shared, void **out)
{
    struct tow_ucx_context *context = tow_ucx_context_of(core->contexts[0]);
    struct tow_rma_key *key = tow_rma_key_create(core, region);
    if (!key)
        return tow_fail_memory();
    shared &= tow_region_denies(region) != CLOSED;
    ucp_mem_map_params_t params =
        params_for(tow_pointer(region->range.start), region->range.end - region->range.start,
                   rights_of(region, shared));
    if (region->type == TOW_MEM_CUDA) {

        map_gpu(context, &params, key);

    } else if (map(context, &params, shared, key->mappings) != TOW_OK) {
        free(key);
        return TOW_ERR_IO;
    }
    map_for_nics(core, &params, shared, key);
    for (unsigned i = 0; !shared && i < core->context_count; i++)
        drop_packed(&key->mappings[i]);
    *out = key;
    return TOW_OK;
}

void tow_ucx_key_pack(const void *arg, struct tow_writer *out)
{
    const struct tow_rma_key *key = arg;
    tow_put(out, key->mappings->packed, key->mappings->packed_size);
}

bool tow_ucx_key_is_blank(const void *key)
{
    return !((const struct tow_rma_key *)key)->mappings->packed;
}

tow_status tow_ucx_key_unpack(struct tow_reader bytes, const struct tow_region *region, void **out)
{
    if (!tow_ucx_rkey_is_whole(bytes))
        return tow_fail(TOW_ERR_BAD_DATA, "the metadata is damaged: a UCX key is malformed");
    return tow_rma_key_list(bytes, out);
}

/* Later versions of UCX read on past the key for a list of devices. The padding ends that list. */
tow_status tow_ucx_key_open(void *ep, struct tow_reader packed, uint64_t address, void **out)
{
    uint8_t padded[TOW_UCX_RKEY_MAX + 256];
    memcpy(padded, packed.data, packed.size);
    memset(padded + packed.size, 0xff, 256);
    ucp_rkey_h rkey;
    ucs_status_t result = tow_ucp.ep_rkey_unpack(ep, padded, &rkey);
    if (result != UCS_OK)
        return tow_fail(TOW_ERR_IO, "UCX cannot use the key of the memory at %#lx: %s", address,
                        tow_ucp.status_string(result));
    *out = rkey;
    return TOW_OK;
}

void tow_ucx_key_close(void *rkey)
{
    tow_ucp.rkey_destroy(rkey);
}

bool tow_ucx_key_reaches(const struct tow_rma_far_end *far, struct tow_reader packed)
{
    return tow_ucx_rkey_domains(packed.data) & far->nics;
}

/* The key of GPU memory shows which NICs have taken it. */
uint32_t tow_ucx_key_nearest(const struct tow_region *region, struct tow_reader listed,
                             const struct tow_rma_card *cards, unsigned count)
{
    uint64_t domains = region->type == TOW_MEM_CUDA ? tow_ucx_rkey_domains(listed.data) : 0;
    uint32_t nearest = 0;
    for (unsigned i = 0; domains && i < count; i++)
        nearest |= (uint32_t)(domains >> cards[i].domain & 1) << i;
    return nearest;
}
