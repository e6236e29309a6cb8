/* Address vectors. As on EFA, an address that is inserted twice has one entry, which one removal
 * ends, and the index of a removed entry is soon given out again. */
#include "double.h"

#include <inttypes.h>

struct av_entry {
    struct address address;
    uint64_t insertion;
    bool present;
    unsigned users; /* outstanding operations */
};

static struct av_entry *entry_at(struct av *av, fi_addr_t index)
{
    if (index >= av->size || !av->entries[index].present)
        die("the fi_addr_t %" PRIu64 " is not in the address vector", index);
    return &av->entries[index];
}

static size_t free_index(struct av *av)
{
    for (size_t index = 0; index < av->size; index++)
        if (!av->entries[index].present)
            return index;
    struct av_entry *entries = realloc(av->entries, (av->size + 1) * sizeof *entries);
    if (!entries)
        die("out of memory");
    av->entries = entries;
    return av->size++;
}

static fi_addr_t find_or_add(struct av *av, const struct address *address)
{
    for (size_t index = 0; index < av->size; index++)
        if (av->entries[index].present &&
            !memcmp(&av->entries[index].address, address, sizeof *address))
            return index;
    size_t index = free_index(av);
    av->entries[index] =
        (struct av_entry){.address = *address, .insertion = ++av->insertions, .present = true};
    return index;
}

static int av_insert(struct fid_av *fid, const void *bytes, size_t count, fi_addr_t *index,
                     uint64_t flags, void *context)
{
    struct av *av = (struct av *)fid;
    if (count != 1 || !index)
        die("fi_av_insert takes one address, and a place for its fi_addr_t");
    struct address address;
    memcpy(&address, bytes, sizeof address);
    *index = FI_ADDR_NOTAVAIL;
    if (!address_is_valid(&address))
        return 0;
    pthread_mutex_lock(&av->lock);
    *index = find_or_add(av, &address);
    pthread_mutex_unlock(&av->lock);
    return 1;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
    struct av *av = (struct av *)fid;
    pthread_mutex_lock(&av->lock);
    for (size_t i = 0; i < count; i++) {
        struct av_entry *entry = entry_at(av, indices[i]);
        if (entry->users)
            die("the fi_addr_t %" PRIu64 " is removed with %u operations outstanding", indices[i],
                entry->users);
        entry->present = false;
    }
    pthread_mutex_unlock(&av->lock);
    return 0;
}

struct address av_hold(struct av *av, fi_addr_t index, uint64_t *insertion)
{
    pthread_mutex_lock(&av->lock);
    struct av_entry *entry = entry_at(av, index);
    entry->users++;
    *insertion = entry->insertion;
    struct address address = entry->address;
    pthread_mutex_unlock(&av->lock);
    return address;
}

void av_release(struct av *av, fi_addr_t index)
{
    pthread_mutex_lock(&av->lock);
    entry_at(av, index)->users--;
    pthread_mutex_unlock(&av->lock);
}

static int av_close(struct fid *fid)
{
    struct av *av = (struct av *)fid;
    if (av->endpoints)
        die("an address vector is closed before its endpoint");
    av->domain->objects--;
    pthread_mutex_destroy(&av->lock);
    free(av->entries);
    free(av);
    return 0;
}

int av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **opened, void *context)
{
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = av_close};
    static struct fi_ops_av calls = {
        .size = sizeof calls, .insert = av_insert, .remove = av_remove};
    if (attr->name || attr->flags)
        return -FI_ENOSYS;
    struct av *av = allocate(sizeof *av);
    av->fid = (struct fid_av){{FI_CLASS_AV, context, &base_calls}, &calls};
    av->domain = (struct domain *)fid;
    pthread_mutex_init(&av->lock, NULL);
    av->domain->objects++;
    *opened = &av->fid;
    return 0;
}
