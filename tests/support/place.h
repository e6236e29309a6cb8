/* A place is a number that says where a byte is, in any type of memory, so that one test serves
 * them all. A host address is its own place, and adding to a place moves along. */
#pragma once

#include "base/util.h"
#include "towline/agent.h"

enum {
    PLACE_TYPE_SHIFT = 60,
    PLACE_DEVICE_SHIFT = 40
};

static inline uint64_t place_of(tow_memory type, uint64_t device, uint64_t address)
{
    return (uint64_t)type << PLACE_TYPE_SHIFT | device << PLACE_DEVICE_SHIFT | address;
}

static inline tow_memory place_type(uint64_t place)
{
    return place >> PLACE_TYPE_SHIFT <= TOW_MEM_FILE ? place >> PLACE_TYPE_SHIFT : TOW_MEM_HOST;
}

static inline tow_block place_block(uint64_t place, uint64_t length)
{
    uint64_t rest = place - place_of(place_type(place), 0, 0);
    uint64_t device = tow_is_storage(place_type(place)) ? rest >> PLACE_DEVICE_SHIFT : 0;
    return (tow_block){rest - (device << PLACE_DEVICE_SHIFT), length, device};
}

void place_read(void *bytes, uint64_t place, size_t size);
void place_write(uint64_t place, const void *bytes, size_t size);

/* These take a place as a pointer, and stand in for memset, reading, and tow_register and its
 * opposite. A view lasts until the second next one, and only one thread may take views. */
void place_fill(void *place, int value, size_t size);
const char *place_view(const void *place, size_t size);
tow_status place_register(tow_agent *agent, const void *place, size_t size, unsigned flags);
tow_status place_deregister(tow_agent *agent, const void *place, size_t size);
