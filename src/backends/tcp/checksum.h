/* Records that carry a CRC32C. docs/formats.md gives their form. */
#pragma once

#include "net/records.h"

/* Starts a stream of checksummed records on `fd`, which the caller goes on owning. */
tow_status tow_checksum_open(int fd, struct tow_records **records);
