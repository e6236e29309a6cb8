/* torch's TCPStore as a store: its keys, and the loop of its thread. */
#ifndef TOW_EXCHANGE_TCPSTORE_H
#define TOW_EXCHANGE_TCPSTORE_H

#include "exchange/clerk.h"

extern const struct tow_store_kind tow_tcpstore_kind;

#endif
