#include "base/error.h"
#include "memory/kinds/cuda.h"
#include "memory/kinds/host.h"

const struct tow_kind *tow_kind_of(tow_memory type)
{
    return type == TOW_MEM_HOST ? &tow_host_kind : type == TOW_MEM_CUDA ? &tow_cuda_kind : NULL;
}

const struct tow_kind *tow_kind_for(tow_memory type, tow_alloc_method method)
{
    /* Each refuses the other's methods. */
    return method != TOW_ALLOC_PINNED ? tow_kind_of(type)
           : type == TOW_MEM_HOST     ? &tow_cuda_kind
                                      : &tow_host_kind;
}

tow_memory tow_type_of(tow_block *block)
{
    return tow_cuda_owns(block->address, &block->device) ? TOW_MEM_CUDA : TOW_MEM_HOST;
}

tow_status tow_detect(tow_memory type, const tow_block *block, struct tow_facts *facts)
{
    const struct tow_kind *kind = tow_kind_of(type);
    if (!kind)
        return tow_fail(TOW_ERR_UNSUPPORTED, "%s memory is not supported", tow_memory_name(type));
    void *scratch = NULL;
    tow_status status = kind->detect(&scratch, block->address, block->length, facts);
    kind->detect_end(scratch);
    return status;
}

tow_status tow_detect_any(const void *address, size_t length, tow_memory *type,
                          struct tow_facts *facts)
{
    tow_block block = {(uintptr_t)address, length, 0};
    if (length == 0 || block.address + length < length)
        return tow_fail(TOW_ERR_INVALID, "%zu bytes at %p are no range", length, address);
    *type = tow_type_of(&block);
    tow_status status = tow_detect(*type, &block, facts);
    facts->pinned = *type == TOW_MEM_HOST && tow_cuda_has_pinned(block.address);
    return status;
}
