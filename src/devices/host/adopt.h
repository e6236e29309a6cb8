/* Moves private pages into a memfd at the same address, and back. docs/adoption.md has the rules.
 */
#ifndef TOW_DEVICES_HOST_ADOPT_H
#define TOW_DEVICES_HOST_ADOPT_H

#include "spi/device.h"

/* The operations of struct tow_device. */
void tow_host_adopt(uint64_t start, uint64_t end);
void tow_host_disown(uint64_t start, uint64_t end);

/* Whether any of the range may be adopted. */
bool tow_host_has_adopted(uint64_t start, uint64_t end);

#endif
