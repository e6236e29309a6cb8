/* Blobs as a store holds them for agents with a cluster key. docs/formats.md gives the format. */
#pragma once

#include "towline/agent.h"

enum {
    TOW_CIPHER_EXTRA = 56 /* the bytes that encryption adds */
};

/* Replaces `*value`, which is from malloc, with its encrypted form for the store's key `name`. It
 * changes nothing if the agent has no cluster key. */
tow_status tow_value_encrypt(const tow_agent *agent, const char *name, tow_bytes *value);

/* The reverse. TOW_ERR_DENIED unless the value was encrypted with the same cluster key and name, or
 * neither end has a key. */
tow_status tow_value_decrypt(const tow_agent *agent, const char *name, tow_bytes *value);
