#include "backends/fabric/addressees.h"

#include "base/codec.h"
#include "engines/rma/index.h"

#define KEPT_NS (600000 * TOW_MS) /* by a target. An initiator relies on half of that. */

enum {
    TARGET_UNUSED_MAX = 4096,
    INITIATOR_UNUSED_MAX = 256
};

static struct tow_fabric_addressee *addressee_of(struct tow_range *node)
{
    return node ? TOW_CONTAINER(node, struct tow_fabric_addressee, by_hash) : NULL;
}

static uint64_t hash_of(const struct tow_fabric_address *address)
{
    return tow_crc32c(0, address, sizeof(*address));
}

static bool has_address(struct tow_range *node, void *address)
{
    return memcmp(&addressee_of(node)->address, address, sizeof(struct tow_fabric_address)) == 0;
}

static struct tow_fabric_addressee *find(const struct tow_fabric_addressees *all,
                                         const struct tow_fabric_address *address)
{
    uint64_t hash = hash_of(address);
    return addressee_of(
        tow_ranges_covering(&all->by_hash, 0, hash, hash + 1, has_address, (void *)address));
}

static tow_status insert(struct tow_fabric_addressees *all,
                         const struct tow_fabric_address *address,
                         struct tow_fabric_addressee **out)
{
    struct tow_fabric_addressee *addressee = calloc(1, sizeof(*addressee));
    if (!addressee)
        return tow_fail_memory();
    addressee->address = *address;
    if (address->size != all->address_size ||
        fi_av_insert(all->av, addressee->address.bytes, 1, &addressee->number, 0, NULL) != 1) {
        free(addressee);
        return tow_fail(TOW_ERR_PEER_LOST, "libfabric refuses the peer's address");
    }
    addressee->users = 1;
    tow_chain_init(&addressee->in_unused);
    tow_index_insert(&all->by_hash, &addressee->by_hash, hash_of(address));
    *out = addressee;
    return TOW_OK;
}

/* efa does not count how often an address is inserted, so each is inserted once. */
tow_status tow_fabric_addressee_take(struct tow_fabric_addressees *all,
                                     const struct tow_fabric_address *address,
                                     struct tow_fabric_addressee **addressee)
{
    if (!(*addressee = find(all, address)))
        return insert(all, address, addressee);
    all->unused_count -= (*addressee)->users++ == 0;
    tow_chain_remove(&(*addressee)->in_unused);
    return TOW_OK;
}

void tow_fabric_addressee_drop(struct tow_fabric_addressees *all,
                               struct tow_fabric_addressee *addressee)
{
    if (--addressee->users)
        return;
    addressee->unused_at = tow_now();
    tow_chain_append(&all->unused, &addressee->in_unused);
    all->unused_count++;
}

static void forget(struct tow_fabric_addressees *all, struct tow_fabric_addressee *addressee)
{
    tow_ranges_remove(&all->by_hash, &addressee->by_hash);
    tow_chain_remove(&addressee->in_unused);
    free(addressee);
}

void tow_fabric_addressees_prune(struct tow_fabric_addressees *all)
{
    tow_chain_each (at, &all->unused) {
        struct tow_fabric_addressee *oldest =
            TOW_CONTAINER(at, struct tow_fabric_addressee, in_unused);
        if (all->unused_count <= TARGET_UNUSED_MAX && tow_now() < oldest->unused_at + KEPT_NS)
            return;
        fi_av_remove(all->av, &oldest->number, 1, 0);
        forget(all, oldest);
        all->unused_count--;
    }
}

bool tow_fabric_addressees_are_many(const struct tow_fabric_addressees *all)
{
    return all->unused_count > INITIATOR_UNUSED_MAX;
}

bool tow_fabric_addressee_is_doubtful(const struct tow_fabric_addressees *all,
                                      const struct tow_fabric_address *address)
{
    const struct tow_fabric_addressee *one = find(all, address);
    return one && (one->is_spoilt || (!one->users && tow_now() > one->unused_at + KEPT_NS / 2));
}

void tow_fabric_addressees_close(struct tow_fabric_addressees *all)
{
    tow_fabric_close(all->av);
    while (all->by_hash.root)
        forget(all, addressee_of(all->by_hash.root));
}
