/* torch's TCPStore as a store: its keys, and the loop of its thread. */
#pragma once

#include "exchange/clerk.h"

extern const struct tow_store_kind tow_tcpstore_kind;
