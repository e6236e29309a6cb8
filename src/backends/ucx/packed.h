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

/* A bit for each transport of a whole address that puts and gets in hardware. */
unsigned tow_ucx_address_rdma(struct tow_reader address);

bool tow_ucx_rkey_is_whole(struct tow_reader rkey);

/* Rewrites a whole key without the domains whose part is empty, and returns its new size. */
size_t tow_ucx_rkey_trim(uint8_t *rkey, size_t size);

#endif
