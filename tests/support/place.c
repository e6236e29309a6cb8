#include "support/place.h"

#include "support/gpu.h"
#include "support/store.h"

const struct store *store;

void place_read(void *bytes, uint64_t place, size_t size)
{
    tow_block block = place_block(place, size);
    if (tow_is_storage(place_type(place)))
        store->read(block.device, block.address, bytes, size);
    else if (place_type(place) == TOW_MEM_CUDA)
        gpu_copy((uintptr_t)bytes, place, size);
    else if (size)
        memcpy(bytes, tow_pointer(place), size);
}

void place_write(uint64_t place, const void *bytes, size_t size)
{
    tow_block block = place_block(place, size);
    if (tow_is_storage(place_type(place)))
        store->write(block.device, block.address, bytes, size);
    else if (place_type(place) == TOW_MEM_CUDA)
        gpu_copy(place, (uintptr_t)bytes, size);
    else if (size)
        memcpy(tow_pointer(place), bytes, size);
}

void place_fill(void *place, int value, size_t size)
{
    void *bytes = place_type((uintptr_t)place) == TOW_MEM_HOST ? NULL : malloc(size + 1);
    memset(bytes ? bytes : place, value, size);
    if (bytes)
        place_write((uintptr_t)place, bytes, size);
    free(bytes);
}

const char *place_view(const void *place, size_t size)
{
    static char *copies[2];
    static size_t turn;
    if (place_type((uintptr_t)place) == TOW_MEM_HOST)
        return place;
    char **copy = &copies[turn++ % TOW_COUNT(copies)];
    free(*copy);
    *copy = malloc(size + 1);
    place_read(*copy, (uintptr_t)place, size);
    return *copy;
}

static tow_list *described(uint64_t place, size_t size)
{
    tow_block block = place_block(place, size);
    const char *metadata = tow_is_storage(place_type(place)) ? store->describe(block.device) : "";
    tow_list *list = list_of(place, 0, 0, 0);
    assert_ok(tow_list_add_described(list, &block, metadata, strlen(metadata)));
    return list;
}

tow_status place_register(tow_agent *agent, const void *place, size_t size, unsigned flags)
{
    tow_list *list = described((uintptr_t)place, size);
    tow_status status = tow_register_list(agent, list, flags);
    tow_list_destroy(list);
    return status;
}

tow_status place_deregister(tow_agent *agent, const void *place, size_t size)
{
    tow_list *list = described((uintptr_t)place, size);
    tow_status status = tow_deregister_list(agent, list);
    tow_list_destroy(list);
    return status;
}
