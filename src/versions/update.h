/* An update is what a post of a pull does if its sources have been published. It waits until the
 * owners agree on a version, and runs rounds (round.h) until one has not been overtaken. */
#pragma once

#include "versions/round.h"

/* For a reading that is zeroed, apart from its `reader`. */
void tow_reading_init(struct tow_reading *reading, tow_tensors *set);

/* Once the set's transfers have stopped for good. It fails as tow_scope_close() does, and may be
 * repeated. */
tow_status tow_reading_close(struct tow_reading *reading);
