/* Reads the framing of UCX's packed worker addresses and remote keys.
 *
 * Both formats are private to UCX, but it has no call that could do this work. It unpacks addresses
 * and keys without being told their size, so it would read past the end of damaged ones. And all
 * that it tells of an address is the worker's id, not the transports or the devices. */
#pragma once

#include "base/codec.h"

enum {
    TOW_UCX_ADDRESS_MAX = 65536,
    TOW_UCX_RKEY_MAX = 4096
};

/* Sets of transports, with a bit for each. One that reaches no other process, or only its GPU, has
 * no bit. */
enum {
    TOW_UCX_RDMA = 0xf, /* those that put and get in hardware */
    TOW_UCX_DATAGRAMS = 0x30,
    TOW_UCX_TCP = 0x40,
    TOW_UCX_SHARED_MEMORY = 0xf80
};

/* Whether an address has a known format, and every length in it stays inside it. */
bool tow_ucx_address_is_whole(struct tow_reader address);

/* The set of transports in a whole address. */
unsigned tow_ucx_address_transports(struct tow_reader address);

/* Bits by UCX's number: the memory domains of the devices in a whole address that have any of these
 * transports. */
uint64_t tow_ucx_address_domains(struct tow_reader address, unsigned transports);

/* Writes the names of a set of transports, with commas between, and returns `text`. */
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
    unsigned domain;     /* the number of its memory domain in UCX */
    bool serves_kernels; /* it has rc_gda, by which a GPU's own code starts transfers */
};

/* Starts a walk. If the address is malformed, `rest.failed` is set now or later. */
struct tow_ucx_devices tow_ucx_devices_of(struct tow_reader address);

/* Gives the next device, or false at the end or at a malformed device. */
bool tow_ucx_devices_next(struct tow_ucx_devices *devices, struct tow_ucx_device *device);

/* Writes a device. Without its interfaces it keeps its place in the address, but nobody connects to
 * it. */
void tow_ucx_device_put(const struct tow_ucx_device *device, bool with_interfaces,
                        struct tow_writer *out);

/* Whether a key has a known memory type, and every length in it stays inside it. */
bool tow_ucx_rkey_is_whole(struct tow_reader rkey);

/* Bits by UCX's number: the memory domains that have registered the memory of a whole key. */
uint64_t tow_ucx_rkey_domains(const void *rkey);

/* Whether UCX takes the memory of a whole key for the host's. */
bool tow_ucx_rkey_is_host(const void *rkey);

/* A key has a part for each of UCX's memory domains. This drops the empty parts of a whole key, and
 * returns its new size. */
size_t tow_ucx_rkey_trim(uint8_t *rkey, size_t size);
