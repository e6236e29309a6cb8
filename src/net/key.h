/* The cluster key, and the keys that come from it. */
#pragma once

#include "towline/types.h"

struct tow_key {
    bool set;
    uint8_t bytes[TOW_KEY_SIZE];
};

/* Any failure of the file is TOW_ERR_INVALID, and names it. docs/security.md gives the forms. */
tow_status tow_key_read(const char *path, struct tow_key *key);

/* HKDF-SHA256 of a key of TOW_KEY_SIZE bytes, to another. Each `use` and `salt` gives its own. */
tow_status tow_key_derive(const uint8_t *key, const char *use, const void *salt, size_t salt_size,
                          uint8_t *derived);
