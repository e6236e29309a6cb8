/* The public calls that take a set. They wire a set to the parts that serve its versions. */
#include "tensors/own.h"
#include "tensors/share.h"
#include "tensors/turn.h"
#include "versions/contact.h"
#include "versions/publication.h"
#include "versions/update.h"

/* One of the agent's own sets may be both an owner and a reader of versions. */
struct tow_roles {
    struct tow_reading reading;
    struct tow_publication publication;
};

static struct tow_roles *roles_of(const tow_tensors *set)
{
    return TOW_CONTAINER(set->versions, struct tow_roles, reading.updater.ref);
}

static void destroy_roles(struct tow_ref *ref)
{
    struct tow_roles *roles = TOW_CONTAINER(ref, struct tow_roles, reading.updater.ref);
    if (roles->reading.updater.crew.count)
        tow_crew_stop(&roles->reading.updater.crew);
    /* If closing has failed, a frozen peer may still read the snapshot and the desks, so those
     * stay. */
    free(roles);
}

tow_status tow_tensors_create(tow_agent *agent, const tow_tensor *tensors, size_t count,
                              const tow_tensors_options *options, tow_tensors **out)
{
    if (!agent || (count && !tensors) || !out)
        return tow_fail_null();
    struct tow_roles *roles = calloc(1, sizeof(*roles));
    tow_status status = roles ? tow_random(&roles->reading.reader, sizeof(roles->reading.reader))
                              : tow_fail_memory();
    if (status != TOW_OK || (status = tow_own_create(agent, tensors, count, options, out))) {
        free(roles);
        return status;
    }
    tow_tensors *set = *out;
    tow_crew_init(&set->crew, "tow-tensors", &set->lock, tow_work_for_crew);
    tow_reading_init(&roles->reading, set);
    tow_publication_init(&roles->publication, set);
    tow_ref_init(&roles->reading.updater.ref, destroy_roles);
    set->versions = &roles->reading.updater.ref;
    return TOW_OK;
}

static tow_status check_own(const tow_tensors *set, const char *verb)
{
    if (set->is_attached)
        return tow_fail(TOW_ERR_INVALID, "only their own agent %s tensors", verb);
    return tow_set_check_process(set);
}

/* Under the set's lock, which keeps it from being closed while its owner is asked. */
static tow_status check_shareable(const tow_tensors *set)
{
    tow_status status =
        set->is_closed ? tow_fail(TOW_ERR_CLOSED, "the set of tensors is closed") : TOW_OK;
    for (uint32_t i = 0; status == TOW_OK && i < set->catalog.count; i++)
        status = tow_set_check_current(set, i);
    return status;
}

tow_status tow_tensors_share(tow_tensors *set, unsigned flags, tow_bytes *blob)
{
    if (!set || !blob)
        return tow_fail_null();
    if (flags & ~(unsigned)TOW_SHARE_WRITABLE)
        return tow_fail(TOW_ERR_INVALID, "unknown share flags %#x", flags);
    tow_status status = check_own(set, "shares");
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&set->lock);
    status = check_shareable(set);
    pthread_mutex_unlock(&set->lock);
    tow_bytes door = {0};
    if (status == TOW_OK)
        status = tow_publication_share(&roles_of(set)->publication, &door);
    if (status == TOW_OK)
        status = tow_blob_write(set, flags, &door, blob);
    free(door.data);
    return status;
}

tow_status tow_tensors_attach(tow_agent *agent, const void *blob, size_t size, tow_tensors **out)
{
    if (!agent || !blob || !out)
        return tow_fail_null();
    struct tow_reader door;
    tow_tensors *set;
    tow_status status = tow_blob_read(agent, NULL, tow_reader_of(blob, size), &door, &set);
    if (status != TOW_OK)
        return status;
    if (door.size && (status = tow_contact_create(set, door)) != TOW_OK)
        tow_ref_put(&set->ref);
    else
        *out = set;
    return status;
}

tow_status tow_tensors_publish(tow_tensors *set, const tow_publish_options *options,
                               uint64_t *version)
{
    static const tow_publish_options defaults = {sizeof(defaults)};
    options = options ? options : &defaults;
    tow_status status = set ? check_own(set, "publishes") : tow_fail_null();
    if (status == TOW_OK && options->size < sizeof(*options))
        return tow_fail(TOW_ERR_INVALID, "set options.size to sizeof(tow_publish_options) first");
    return status == TOW_OK ? tow_publication_publish(&roles_of(set)->publication, options, version)
                            : status;
}

tow_status tow_tensors_wait_readers(tow_tensors *set, size_t count, int timeout_ms, size_t *having)
{
    tow_status status = set ? check_own(set, "counts the readers of") : tow_fail_null();
    if (status == TOW_OK && count > TOW_READERS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a set knows of at most %d readers", TOW_READERS_MAX);
    return status == TOW_OK
               ? tow_publication_wait_readers(&roles_of(set)->publication, count,
                                              tow_deadline(timeout_ms), having ? having : &count)
               : status;
}

tow_status tow_tensors_wait_version(tow_tensors *const *sets, size_t count, uint64_t after,
                                    int timeout_ms, uint64_t *version)
{
    if (!sets || !version)
        return tow_fail_null();
    if (!count)
        return tow_fail(TOW_ERR_INVALID, "waiting for a version takes at least one set");
    for (size_t i = 0; i < count; i++) {
        if (!sets[i] || !sets[i]->is_attached || !sets[i]->versions ||
            sets[i]->agent != sets[0]->agent)
            return tow_fail(TOW_ERR_INVALID,
                            "set number %zu is not a peer's that this agent has attached", i);
        if (tow_set_check_process(sets[i]) != TOW_OK)
            return TOW_ERR_CLOSED;
    }
    return tow_contacts_await(sets, count, after, tow_deadline(timeout_ms), version);
}

tow_status tow_tensors_close(tow_tensors *set)
{
    if (!set)
        return tow_fail_null();
    if (set->is_attached || set->forks != tow_fork_count())
        return TOW_OK;
    pthread_mutex_lock(&set->lock);
    set->is_closed = true;
    tow_stop_all(set);
    pthread_mutex_unlock(&set->lock);
    struct tow_fault first = tow_fault_of(tow_publication_close(&roles_of(set)->publication));
    tow_fault_keep(&first, tow_reading_close(&roles_of(set)->reading));
    tow_fault_keep(&first, tow_scope_close(set->scope));
    return tow_fault_raise(&first);
}

tow_status tow_tensors_destroy(tow_tensors *set)
{
    if (!set || set->forks != tow_fork_count())
        return TOW_OK;
    tow_status status = tow_tensors_close(set);
    tow_ref_put(&set->ref);
    return status;
}
