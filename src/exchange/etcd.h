/* The thread that talks to etcd, and its queue. */
#ifndef TOW_EXCHANGE_ETCD_H
#define TOW_EXCHANGE_ETCD_H

#include "exchange/ledger.h"
#include "exchange/options.h"
#include "towline/agent.h"

struct tow_etcd;

/* Every argument must outlive the result. */
tow_status tow_etcd_create(tow_agent *agent, const struct tow_options *options,
                           struct tow_ledger *ledger, struct tow_etcd **etcd);

/* The first makes the thread drop its work and remove the keys. The second also waits for that. */
void tow_etcd_stop(struct tow_etcd *etcd);
void tow_etcd_destroy(struct tow_etcd *etcd);

/* Takes over `blob`, even on failure. */
tow_status tow_etcd_publish(struct tow_etcd *etcd, const char *label, tow_bytes blob);
tow_status tow_etcd_lookup(struct tow_etcd *etcd, const char *peer, const char *label);
tow_status tow_etcd_unpublish(struct tow_etcd *etcd);

#endif
