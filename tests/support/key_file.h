/* Files for the setting key_file, which other processes can open while this one lives. */
#pragma once

#include <stddef.h>

#define OUR_KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1dfbff"
#define OTHER_KEY "100102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1dfbff"

/* Each gives a path, which lasts until the next call. The second gives NULL for NULL. */
const char *key_file_of_bytes(const void *bytes, size_t size);
const char *key_file_of(const char *text);
