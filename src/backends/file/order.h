/* The order in which a request's pairs are cut into I/Os. */
#ifndef TOW_BACKENDS_FILE_ORDER_H
#define TOW_BACKENDS_FILE_ORDER_H

#include "engines/storage/open_file.h"

/* Whether file order is likely to save more than the sorting costs. It takes no time to tell. */
bool tow_order_pays(const struct tow_op *op);

/* The pairs in file order, from malloc. NULL if they are in it already, or memory is short. */
uint32_t *tow_order_make(const struct tow_plan *plan);

#endif
