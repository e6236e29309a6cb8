#include "base/error.h"
#include "devices/cuda/cuda.h"
#include "devices/host/host.h"

const struct tow_device *tow_device_of(tow_memory type)
{
    return type == TOW_MEM_HOST ? &tow_host_device : type == TOW_MEM_CUDA ? &tow_cuda_device : NULL;
}

const struct tow_device *tow_allocator_of(tow_memory type, tow_alloc_method method)
{
    /* The GPU's driver pins host memory. Pinned GPU memory is left to the host, to refuse. */
    return method != TOW_ALLOC_PINNED ? tow_device_of(type)
           : type == TOW_MEM_HOST     ? &tow_cuda_device
                                      : &tow_host_device;
}

tow_memory tow_type_of(tow_block *block)
{
    return tow_cuda_owns(block->address, &block->device) ? TOW_MEM_CUDA : TOW_MEM_HOST;
}

tow_status tow_detect(tow_memory type, const tow_block *block, struct tow_facts *facts)
{
    const struct tow_device *device = tow_device_of(type);
    if (!device)
        return tow_fail(TOW_ERR_UNSUPPORTED, "%s memory is not supported", tow_memory_name(type));
    void *scratch = NULL;
    tow_status status = device->detect(&scratch, block->address, block->length, facts);
    if (scratch)
        device->detect_end(scratch);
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
