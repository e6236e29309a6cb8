/* Reading into memory that has no pages yet, such as a model that has only been allocated. */
#pragma once

#include "base/util.h"

/* Call just before filling a range of host memory. If it is long and seems to have no pages, this
 * has the kernel supply them all in one call, which costs less than a fault for each. */
void tow_fresh_populate(void *start, size_t size);
