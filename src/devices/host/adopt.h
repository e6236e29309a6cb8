/* Moves private pages into a memfd at the same address, and back. See docs/adoption.md. */
#pragma once

#include "spi/device.h"

typedef tow_status (*tow_detector)(uint64_t address, uint64_t length, struct tow_facts *facts);

/* adopt() and disown() of struct tow_device. `detect` tells what the range is. */
void tow_host_adopt(uint64_t start, uint64_t end, tow_detector detect);
void tow_host_disown(uint64_t start, uint64_t end);

/* Whether any of the range may be adopted. */
bool tow_host_has_adopted(uint64_t start, uint64_t end);
