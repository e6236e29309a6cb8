/* Blobs as a store holds them for agents with a cluster key. docs/formats.md gives the format. */
#ifndef TOW_EXCHANGE_CIPHER_H
#define TOW_EXCHANGE_CIPHER_H

#include "towline/agent.h"

enum {
    TOW_CIPHER_EXTRA = 56 /* the bytes that sealing adds */
};

/* Each replaces `*value`, which is from malloc and belongs under the store's key `name`, or leaves
 * it be if the agent has no cluster key. The second gives TOW_ERR_DENIED unless the value was
 * sealed with the same key and name, or neither end has a key. */
tow_status tow_value_encrypt(const tow_agent *agent, const char *name, tow_bytes *value);
tow_status tow_value_decrypt(const tow_agent *agent, const char *name, tow_bytes *value);

#endif
