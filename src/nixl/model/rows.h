/* NIXL registers rows of memory that are empty, as those of empty tensors are. The engine needs no
 * region for such a block, so they are left out. */
#pragma once

#include "towline/list.h"

/* Sets `*filled` to a new list without the empty rows, or to NULL if `list` has none. The caller
 * destroys it, also after a failure. */
tow_status nx_rows_without_empty(const tow_list *list, tow_list **filled);
