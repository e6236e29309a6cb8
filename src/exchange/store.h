/* NIXL's keys in etcd, and the lease that ours hold. Statuses are those of the client. */
#pragma once

#include "exchange/etcd_client.h"
#include "exchange/place.h"

struct tow_store {
    const struct tow_options *options;
    struct tow_etcd_client *client;
    int64_t lease; /* 0 if none has been granted, or if it has run out */
    uint64_t renew_at;
};

/* A place as it was at one revision. */
struct tow_sighting {
    bool marked;
    int64_t marker_lease;
    int64_t revision; /* of the key's last change; 0 if there is no key */
    int64_t lease;    /* only if the value was asked for */
    tow_bytes value;  /* the caller frees it */
};

struct tow_change {
    tow_bytes key; /* points into the event */
    bool deleted;
    bool withdraws; /* `key` is a marker, and its owner is about to revoke `lease` on purpose */
    int64_t lease;
};

tow_status tow_store_locate(struct tow_place *place, const struct tow_options *options,
                            const char *agent, const char *label);

/* False if the watch's event cannot be read, so that any key may have changed. */
bool tow_change_read(struct tow_change *change, const char *space, const Etcd__Event *event);

/* Watches every agent's keys, for deletions alone unless `puts`. */
tow_status tow_store_watch(struct tow_store *store, bool puts);

/* Renews the lease if that is due. Every read and write does this too, so long work keeps it. */
tow_status tow_store_renew(struct tow_store *store);
tow_status tow_store_grant(struct tow_store *store);

/* Deletes exactly the keys that hold `lease`. To other agents that would look like a lease that has
 * run out, so it first announces that the owner of `marker` is withdrawing. */
tow_status tow_store_withdraw(struct tow_store *store, int64_t lease, const char *marker);

/* TOW_PENDING if there is no such key. */
tow_status tow_store_get(struct tow_store *store, const char *key, tow_bytes *value);
tow_status tow_store_look(struct tow_store *store, const struct tow_place *place, bool with_value,
                          struct tow_sighting *sighting);

/* Writes one key under `lease`. TOW_ERR_NOT_FOUND if the lease has run out. */
tow_status tow_store_put(struct tow_store *store, int64_t lease, const char *key, tow_bytes value);

/* In one step under `lease`: writes the marker and the key, and deletes the keys from `stale` up to
 * `stale_end`. */
tow_status tow_store_commit(struct tow_store *store, int64_t lease, const struct tow_place *place,
                            tow_bytes value, const char *stale, const char *stale_end,
                            int64_t *revision);
