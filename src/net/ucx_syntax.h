/* UCX's settings as people write them. They are read here without UCX, which may be absent. */
#pragma once

#include "towline/types.h"

/* A list such as UCX_NET_DEVICES or UCX_TLS holds "all", or the names that it allows, or after a
 * leading ^ the names that it excludes. An item may hold a range, as in mlx5_[0-3], and an RDMA
 * device without a port stands for all its ports. */

/* Whether the list starts with ^. */
bool tow_ucx_list_excludes(const char *list);

/* Whether an item stands for `name`, be that to allow it or to exclude it. */
bool tow_ucx_list_names(const char *list, const char *name);

/* Whether the list as a whole lets UCX use `name`. */
bool tow_ucx_list_allows(const char *list, const char *name);

/* Cuts the next KEY=value out of `*cursor`, which is text such as "TLS=rc,sm,MAX_RMA_RAILS=4" and
 * is changed. The key comes in capitals and without UCX_. The value is NULL if there is no equals
 * sign. Returns false at the end. */
bool tow_ucx_pair_next(char **cursor, const char **key, const char **value);
