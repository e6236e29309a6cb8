/* The file behind a mapping.
 *
 * Closing any descriptor of a file drops the process's fcntl locks on it, unless the descriptor was
 * opened with O_PATH. So the application's files are opened in no other way. */
#pragma once

#include "devices/host/maps.h"
#include "spi/device.h"

/* Whether the part of `mapping` from `start` up to `end` is fragile, as in struct tow_facts. */
bool tow_mapping_is_fragile(const struct tow_mapping *mapping, uint64_t start, uint64_t end);

/* Whether every huge page of a range of hugetlb memory is there. */
bool tow_huge_pages_present(uint64_t start, uint64_t end);

/* The operations of struct tow_device. */
tow_status tow_host_open_shared(uint64_t address, const struct tow_facts *facts, int *fd);
bool tow_host_holds_file(const struct tow_facts *facts);
