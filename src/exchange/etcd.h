/* etcd as a store: the loop of its thread. */
#pragma once

#include "exchange/clerk.h"

extern const struct tow_store_kind tow_etcd_kind;
