/* An op's order: its pairs sorted by their place in the files. I/Os are then cut in that order. */
#pragma once

#include "engines/storage/open_file.h"

/* Whether file order is likely to save more than the sorting costs. It takes constant time. */
bool tow_order_pays(const struct tow_op *op);

/* Returns the pairs' indices in file order, from malloc. NULL if the pairs are in file order
 * already, or if memory is short. */
uint32_t *tow_order_make(const struct tow_plan *plan);
