#include "backends/fabric/keys.h"

#include "base/log.h"
#include "base/os.h"
#include "net/lockable.h"

#define GIGA UINT64_C(1000000000)

/* Older versions of efa let the NIC write only with FI_RECV. FI_SEND would let peers read. */
static uint64_t rights_of(bool is_writable, unsigned denies)
{
    return FI_WRITE | (is_writable ? FI_READ | FI_RECV : 0) |
           (denies & TOW_NO_READ ? 0 : FI_REMOTE_READ) |
           (denies & TOW_NO_WRITE ? 0 : FI_REMOTE_WRITE);
}

static tow_status map(struct tow_fabric_nic *nic, const struct tow_fabric_range *range,
                      struct tow_rma_mapping *mapping)
{
    bool packs = range->rights & (FI_REMOTE_READ | FI_REMOTE_WRITE);
    struct tow_fabric_key *key = packs ? malloc(sizeof(*key)) : NULL;
    struct tow_fabric_memory *memory;
    tow_status status =
        packs && !key ? tow_fail_memory() : tow_fabric_register(nic, range, &memory);
    if (status != TOW_OK) {
        free(key);
        return status;
    }
    bool is_virtual = nic->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    if (key)
        *key = (struct tow_fabric_key){memory->key, is_virtual ? 0 : range->address};
    *mapping = (struct tow_rma_mapping){memory, key, key ? sizeof(*key) : 0};
    return TOW_OK;
}

tow_status tow_fabric_map(struct tow_rma_context *context, void *address, size_t size,
                          struct tow_rma_mapping *mapping)
{
    return map(tow_fabric_nic_of(context),
               &(struct tow_fabric_range){(uintptr_t)address, size, rights_of(true, 0)}, mapping);
}

void tow_fabric_unmap(struct tow_rma_context *context, struct tow_rma_mapping *mapping)
{
    tow_fabric_deregister(mapping->memory);
    free(mapping->packed);
    *mapping = (struct tow_rma_mapping){0};
}

static struct tow_fabric_nic *nic_at(const struct tow_rma_core *core, unsigned number)
{
    return tow_fabric_nic_of(core->contexts[number]);
}

/* Bits by number: the NICs at this distance from a spot. */
static uint64_t nics_at(const struct tow_rma_core *core, const struct tow_spot *spot,
                        enum tow_distance distance)
{
    uint64_t nics = 0;
    for (unsigned i = 1; i < core->context_count; i++)
        nics |= (uint64_t)(tow_distance_between(spot, nic_at(core, i)->spot) == distance) << i;
    return nics;
}

/* Registers a range with some NICs, and returns those that have taken it. If one has not, this
 * thread's last error says why. */
static uint64_t map_on(struct tow_rma_core *core, uint64_t nics,
                       const struct tow_fabric_range *range, struct tow_rma_key *key)
{
    for (unsigned i = 1; i < core->context_count; i++) {
        if ((nics >> i & 1) && map(nic_at(core, i), range, &key->mappings[i]) != TOW_OK)
            nics &= ~(UINT64_C(1) << i);
    }
    return nics;
}

/* Only the NICs that are nearest to the GPU get its memory. The other links stage it, which is
 * faster than letting their NICs reach across the host. A dmabuf needs no module in the kernel, so
 * it comes first. */
static void map_gpu(struct tow_rma_core *core, const struct tow_region *region,
                    struct tow_fabric_range *range, struct tow_rma_key *key)
{
    struct tow_visit visit;
    if (!nic_at(core, 1)->reaches_gpu || region->facts.managed) {
        tow_set_error("%s", region->facts.managed
                                ? "no NIC reaches managed memory"
                                : "libfabric has no CUDA support, or finds no GPUDirect");
        return;
    }
    const char *bus_id = tow_gpu()->bus_id(region->facts.device);
    const struct tow_spot *spot = bus_id ? tow_spot_of_pci(bus_id) : NULL;
    uint64_t nearest = 0;
    for (enum tow_distance distance = TOW_BESIDE; !nearest; distance++)
        nearest = nics_at(core, spot, distance);
    if (tow_gpu()->enter(key->gpu, &visit) != TOW_OK)
        return;
    range->is_on_gpu = true;
    range->gpu = (int)region->facts.device;
    if (tow_fi.api >= TOW_FABRIC_DMABUF_API &&
        tow_gpu()->export_dmabuf(range->address, range->size, &range->dmabuf) == TOW_OK)
        key->on_nics = map_on(core, nearest, range, key);
    tow_close(&range->dmabuf);
    key->on_nics |= map_on(core, nearest & ~key->on_nics, range, key);
    tow_gpu()->leave(&visit);
    if (!key->on_nics)
        tow_set_error("%s; GPUDirect takes a libfabric with CUDA support, and drivers with dmabuf "
                      "or a module for peer memory",
                      tow_last_error());
}

/* The nearest NICs whose speeds add up to the limit, or 0 if that takes them all. Regions take
 * turns at NICs that are equally near. */
static uint64_t nics_within(const struct tow_rma_core *core, uint64_t address, uint64_t gbps)
{
    static atomic_uint turn;
    const struct tow_spot *spot = tow_spot_of_page(tow_pointer(address));
    unsigned count = core->context_count - 1, first = turn;
    uint64_t nics = 0, left = gbps * GIGA;
    for (enum tow_distance distance = TOW_BESIDE; distance <= TOW_FAR; distance++) {
        uint64_t candidates = nics_at(core, spot, distance);
        for (unsigned i = 0; i < count && left; i++) {
            unsigned number = 1 + (first + i) % count;
            const struct fid_nic *about = nic_at(core, number)->info->nic;
            if (!(candidates >> number & 1))
                continue;
            nics |= UINT64_C(1) << number;
            left -= tow_min(left, about && about->link_attr ? about->link_attr->speed : 0);
            turn = number;
        }
    }
    return (unsigned)__builtin_popcountll(nics) < count ? nics : 0;
}

/* Every NIC gets host memory, so that any link can stand in for one that fails. */
static tow_status map_host(struct tow_rma_core *core, const struct tow_fabric_range *range,
                           uint64_t gbps, struct tow_rma_key *key)
{
    uint64_t all = (UINT64_C(1) << core->context_count) - 2, taken = map_on(core, all, range, key);
    if (!taken)
        return tow_fail_to_register("libfabric", range->address, range->size, tow_last_error());
    if (taken != all)
        tow_log(TOW_LOG_INFO, "some links will pass over the region at %#lx: %s", range->address,
                tow_last_error());
    key->on_nics = taken != all ? taken : gbps ? nics_within(core, range->address, gbps) : 0;
    return TOW_OK;
}

tow_status tow_fabric_key_create(struct tow_rma_core *core, const struct tow_region *region,
                                 bool shared, uint64_t host_gbps, void **out)
{
    struct tow_rma_key *key = tow_rma_key_create(core, region);
    if (!key)
        return tow_fail_memory();
    unsigned denies = shared ? tow_region_denies(region) : TOW_NO_READ | TOW_NO_WRITE;
    struct tow_fabric_range range = {region->range.start, region->range.end - region->range.start,
                                     rights_of(region->facts.writable, denies), .dmabuf = -1};
    if (region->type == TOW_MEM_CUDA) {
        map_gpu(core, region, &range, key);
    } else if (map_host(core, &range, host_gbps, key) != TOW_OK) {
        tow_rma_key_destroy(core, key);
        return TOW_ERR_IO;
    }
    *out = key;
    return TOW_OK;
}

void tow_fabric_key_pack(const void *key, struct tow_writer *out)
{
    tow_put_u32(out, (uint32_t)(((const struct tow_rma_key *)key)->on_nics >> 1));
}

tow_status tow_fabric_key_unpack(struct tow_reader bytes, const struct tow_region *region,
                                 void **key)
{
    if (bytes.size < sizeof(uint32_t))
        return tow_fail(TOW_ERR_BAD_DATA, "the metadata is damaged: a key of fabric is cut short");
    return tow_rma_key_list(tow_get_part(&bytes, sizeof(uint32_t)), key);
}

uint32_t tow_fabric_key_nearest(const struct tow_region *region, struct tow_reader listed,
                                const struct tow_rma_card *cards, unsigned count)
{
    return tow_get_u32(&listed);
}

bool tow_fabric_key_is_whole(struct tow_reader packed)
{
    return packed.size == sizeof(struct tow_fabric_key);
}

tow_status tow_fabric_key_open(void *ep, struct tow_reader packed, uint64_t address, void **rkey)
{
    if (!(*rkey = malloc(packed.size)))
        return tow_fail_memory();
    memcpy(*rkey, packed.data, packed.size);
    return TOW_OK;
}

/* A NIC has a key only for memory that it reaches. */
bool tow_fabric_key_reaches(const struct tow_rma_far_end *far, struct tow_reader packed)
{
    return true;
}
