/* etcd as a store: the loop of its thread. */
#ifndef TOW_EXCHANGE_ETCD_H
#define TOW_EXCHANGE_ETCD_H

#include "exchange/clerk.h"

extern const struct tow_store_kind tow_etcd_kind;

#endif
