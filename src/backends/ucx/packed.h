/* UCX unpacks addresses and keys without being told their size, so their framing is checked first.
 */
#ifndef TOW_BACKENDS_UCX_PACKED_H
#define TOW_BACKENDS_UCX_PACKED_H

#include "base/codec.h"

enum {
    TOW_UCX_ADDRESS_MAX = 65536,
    /* Zeros to put after one: a transport reads as much of its part as it expects. */
    TOW_UCX_ADDRESS_SLACK = UINT8_MAX,
    TOW_UCX_RKEY_MAX = 4096
};

bool tow_ucx_address_is_whole(struct tow_reader address);

/* Sets of transports. Those that reach no other process, or only its GPU, have no bit. */
enum {
    TOW_UCX_RDMA = 0xf, /* a bit for each that puts and gets in hardware */
    TOW_UCX_DATAGRAMS = 0x30,
    TOW_UCX_TCP = 0x40,
    TOW_UCX_SHARED_MEMORY = 0xf80
};

/* Those of a whole address. */
unsigned tow_ucx_address_transports(struct tow_reader address);

/* Writes their names, with commas between, and returns `text`. */
const char *tow_ucx_transports_text(unsigned transports, char *text, size_t size);

/* A walk over the devices of an address. */
struct tow_ucx_devices {
    struct tow_reader rest;
    bool is_second_version, has_ended;
};

struct tow_ucx_device {
    struct tow_reader head, interfaces; /* together, all its bytes */
    struct tow_reader location;         /* within the head: where the device is in its network */
    unsigned transports;
};

struct tow_ucx_devices tow_ucx_devices_of(struct tow_reader address);
bool tow_ucx_devices_next(struct tow_ucx_devices *devices, struct tow_ucx_device *device);

/* Without its interfaces, a device keeps its place in the address but nobody connects to it. */
void tow_ucx_device_put(const struct tow_ucx_device *device, bool with_interfaces,
                        struct tow_writer *out);

bool tow_ucx_rkey_is_whole(struct tow_reader rkey);

/* Rewrites a whole key without the domains whose part is empty, and returns its new size. */
size_t tow_ucx_rkey_trim(uint8_t *rkey, size_t size);

#endif
