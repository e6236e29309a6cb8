#include "backends/ucx/packed.h"

#include "base/util.h"

#include <string.h>

enum {
    HAS_NAME = 1,
    HAS_UUID = 2,
    HAS_CLIENT_ID = 4,

    NO_INTERFACES = 0x80,
    LAST = 0x80,
    HAS_PATHS = 0x40,
    HAS_ENDPOINTS = 0x40,
    HAS_SYSTEM_DEVICE = 0x20,

    MEMORY_TYPES = 10
};

/* In the second version, a number that fills its bits is in the next byte instead. */
static uint8_t number_in(struct tow_reader *in, uint8_t byte, uint8_t mask, bool second)
{
    return second && (byte & mask) == mask ? tow_get_u8(in) : byte & mask;
}

/* An address names a transport by the CRC-16 of its name, as in X.25. */
static unsigned rdma_bit(uint16_t checksum)
{
    static const char *const names[] = {"rc_verbs", "rc_mlx5", "dc_mlx5", "srd"};
    for (size_t i = 0; i < TOW_COUNT(names); i++) {
        unsigned crc = 0xffff;
        for (const char *letter = names[i]; *letter; letter++) {
            crc ^= (uint8_t)*letter;
            for (int bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? 0x8408 : 0);
        }
        if ((crc ^ 0xffff) == checksum)
            return 1u << i;
    }
    return 0;
}

static void read_interfaces(struct tow_reader *in, bool second, unsigned *rdma)
{
    for (uint8_t flags = 0; !in->failed && !(flags & LAST);) {
        uint16_t transport;
        tow_get(in, &transport, sizeof(transport));
        *rdma |= rdma_bit(transport);
        tow_get_part(in, second ? 8 : 16);
        flags = tow_get_u8(in);
        tow_get_part(in, number_in(in, flags, 0x3f, second));
        in->failed |= (flags & HAS_ENDPOINTS) != 0; /* only UCX's own wire-up sends those */
    }
}

static bool read_address(struct tow_reader in, unsigned *rdma)
{
    if (in.size > TOW_UCX_ADDRESS_MAX)
        return false;
    uint8_t header = tow_get_u8(&in), version = header & 0xf;
    bool second = version == 1;
    uint8_t flags = second ? tow_get_u8(&in) : header >> 4;
    tow_get_part(&in, (!second || (flags & HAS_UUID) ? 8 : 0) + (flags & HAS_CLIENT_ID ? 8 : 0));
    if (flags & HAS_NAME)
        tow_get_part(&in, tow_get_u8(&in));
    for (uint8_t device = 0; !in.failed && !(device & LAST);) {
        uint8_t domain = tow_get_u8(&in);
        number_in(&in, domain, 0x7f, second);
        device = tow_get_u8(&in);
        size_t size = number_in(&in, device, 0x1f, second);
        tow_get_part(&in, size + !!(device & HAS_PATHS) + !!(device & HAS_SYSTEM_DEVICE));
        if (!(domain & NO_INTERFACES))
            read_interfaces(&in, second, rdma);
    }
    return version <= 1 && !in.failed;
}

bool tow_ucx_address_is_whole(struct tow_reader address)
{
    return read_address(address, &(unsigned){0});
}

unsigned tow_ucx_address_rdma(struct tow_reader address)
{
    unsigned rdma = 0;
    read_address(address, &rdma);
    return rdma;
}

bool tow_ucx_rkey_is_whole(struct tow_reader in)
{
    if (in.size > TOW_UCX_RKEY_MAX)
        return false;
    uint64_t domains = tow_get_u64(&in);
    uint8_t type = tow_get_u8(&in);
    for (; domains; domains &= domains - 1)
        tow_get_part(&in, tow_get_u8(&in));
    return type < MEMORY_TYPES && !in.failed;
}

size_t tow_ucx_rkey_trim(uint8_t *rkey, size_t size)
{
    uint64_t domains;
    memcpy(&domains, rkey, sizeof(domains));
    size_t at = sizeof(domains) + 1;
    for (uint64_t left = domains; left; left &= left - 1) {
        if (rkey[at]) {
            at += 1 + (size_t)rkey[at];
            continue;
        }
        domains &= ~(left & -left);
        memmove(rkey + at, rkey + at + 1, --size - at);
    }
    memcpy(rkey, &domains, sizeof(domains));
    return size;
}
