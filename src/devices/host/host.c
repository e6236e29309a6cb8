#include "devices/host/host.h"

#include "base/copy.h"
#include "base/os.h"
#include "devices/cuda/cuda.h"
#include "devices/host/adopt.h"
#include "devices/host/alloc.h"
#include "devices/host/file.h"
#include "devices/host/memfds.h"

#include <unistd.h>

static tow_status host_query(char *detail, size_t size)
{
    snprintf(detail, size, "%s streaming stores, %u cores", tow_copy_kernels()->name,
             tow_cpu_count());
    return TOW_OK;
}

/* tow_maps_find() or tow_maps_glance(). */
typedef tow_status (*finder)(struct tow_maps *maps, uint64_t start, uint64_t end,
                             struct tow_mapping *mapping);

static tow_status inspect(finder find, void **scratch, uint64_t address, uint64_t length,
                          struct tow_facts *facts)
{
    *facts = (struct tow_facts){.writable = true, .base = address, .size = length};
    struct tow_maps *maps = *scratch;
    tow_status status = maps ? TOW_OK : tow_maps_open(&maps);
    facts->fragile = status != TOW_OK;
    if (status != TOW_OK) /* without /proc, take the caller's word that it is mapped */
        return status == TOW_ERR_UNSUPPORTED ? TOW_OK : status;
    *scratch = maps;

    struct tow_mapping mapping;
    for (uint64_t at = address; at < address + length; at = mapping.end) {
        status = find(maps, at, address + length, &mapping);
        if (status == TOW_ERR_NOT_FOUND || (status == TOW_OK && !mapping.readable))
            return tow_fail(TOW_ERR_INVALID, "no readable host memory is mapped at %#lx%s", at,
                            tow_cuda_owns(at, &facts->device) ? ", which is a GPU's" : "");
        if (status != TOW_OK)
            return status;
        uint64_t offset = mapping.offset + (address - mapping.start);
        if (at == address) {
            facts->base = mapping.start;
            facts->anonymous = true;
        }
        if (at == address && mapping.shared) {
            facts->shared = true;
            facts->file_device = mapping.device;
            facts->file_inode = mapping.inode;
            facts->file_offset = offset;
        }
        facts->size = mapping.end - facts->base;
        facts->anonymous &= mapping.anonymous;
        facts->provisional |= mapping.backing == TOW_BACKED_BY_UNKNOWN;
        facts->writable &= mapping.writable;
        facts->driver_owned |= mapping.driver_owned;
        facts->fragile =
            facts->fragile ||
            tow_mapping_is_fragile(&mapping, at, tow_min(mapping.end, address + length));
        facts->shared &= mapping.shared && !mapping.driver_owned &&
                         mapping.device == facts->file_device &&
                         mapping.inode == facts->file_inode && offset == facts->file_offset;
    }
    facts->pinned = facts->fragile && !facts->provisional && tow_cuda_has_pinned(address) &&
                    tow_cuda_has_pinned(address + length - 1);
    tow_host_recognise(address, length, facts);
    return TOW_OK;
}

/* A range with unaligned ends has only its whole pages adopted. */
static tow_status detect(finder find, void **scratch, uint64_t address, uint64_t length,
                         struct tow_facts *facts)
{
    tow_status status = inspect(find, scratch, address, length, facts);
    if (status != TOW_OK || facts->shared || facts->anonymous)
        return status;
    uint64_t page = (uint64_t)getpagesize();
    uint64_t head = -address % page, tail = (address + length) % page;
    struct tow_facts inner;
    if (head + tail < length && tow_host_has_adopted(address, address + length) &&
        inspect(find, scratch, address + head, length - head - tail, &inner) == TOW_OK &&
        inner.shared) {
        facts->shared = true;
        facts->file_device = inner.file_device;
        facts->file_inode = inner.file_inode;
        facts->file_offset = inner.file_offset;
        facts->head = (uint32_t)head;
        facts->tail = (uint32_t)tail;
    }
    return TOW_OK;
}

static tow_status host_detect(void **scratch, uint64_t address, uint64_t length,
                              struct tow_facts *facts)
{
    return detect(tow_maps_find, scratch, address, length, facts);
}

static tow_status host_glance(void **scratch, uint64_t address, uint64_t length,
                              struct tow_facts *facts)
{
    tow_status status = detect(tow_maps_glance, scratch, address, length, facts);
    /* Adopted memory has private ends, and what peers are told of its file is settled at once. */
    bool matters_now = status == TOW_OK && facts->provisional && facts->shared;
    return matters_now ? host_detect(scratch, address, length, facts) : status;
}

static void host_detect_end(void *scratch)
{
    if (scratch)
        tow_maps_close(scratch);
}

static tow_status detect_once(uint64_t address, uint64_t length, struct tow_facts *facts)
{
    void *scratch = NULL;
    tow_status status = host_detect(&scratch, address, length, facts);
    host_detect_end(scratch);
    return status;
}

static void host_adopt(uint64_t start, uint64_t end)
{
    tow_host_adopt(start, end, detect_once);
}

const struct tow_device tow_host_device = {
    .type = TOW_MEM_HOST,
    .usual_method = TOW_ALLOC_TRANSPARENT,
    .query = host_query,
    .detect = host_detect,
    .detect_end = host_detect_end,
    .glance = host_glance,
    .open_shared = tow_host_open_shared,
    .holds_file = tow_host_holds_file,
    .prepare = tow_maps_prepare,
    .identify = tow_host_identify,
    .edition = tow_memfd_edition,
    .alloc = tow_host_alloc,
    .free = tow_host_free,
    .advise = tow_host_advise,
    .adopt = host_adopt,
    .disown = tow_host_disown,
    .has_adopted = tow_host_has_adopted,
};
