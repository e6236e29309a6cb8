#include "versions/contact.h"

#include "tensors/share.h"
#include "versions/hash.h"

/* A reader that waits asks one owner at a time this often, and the others only to see that they
 * are alive. */
#define LOOK_NS (10 * TOW_MS)
#define GLANCE_NS (500 * TOW_MS)

/* What the contact's inquiry is for. */
enum stage {
    KNOCKING, /* asks whether the set has been published */
    READING_DOOR,
    READING_EXHIBIT,
    LOOKING /* asks the desk for its version */
};

struct tow_contact {
    struct tow_ref ref;
    pthread_mutex_t lock; /* guards the rest */
    tow_bytes door_blob;
    tow_scope *door;
    struct tow_contact_info info;

    enum stage stage;
    struct tow_inquiry inquiry;
    uint64_t rested_at; /* when an inquiry last ended with nothing to do next; or 0 */
    uint64_t version;   /* of the last look, until a wait has given it to a caller */
};

static struct tow_contact *contact_of(const tow_tensors *set)
{
    return TOW_CONTAINER(set->versions, struct tow_contact, ref);
}

static void destroy(struct tow_ref *ref)
{
    struct tow_contact *contact = TOW_CONTAINER(ref, struct tow_contact, ref);
    tow_inquiry_destroy(&contact->inquiry);
    if (contact->info.snapshot)
        tow_ref_put(&contact->info.snapshot->ref);
    tow_scope_destroy(contact->info.desk);
    tow_scope_destroy(contact->door);
    pthread_mutex_destroy(&contact->lock);
    free(contact->door_blob.data);
    free(contact);
}

tow_status tow_contact_create(tow_tensors *set, struct tow_reader door)
{
    struct tow_contact *contact = calloc(1, sizeof(*contact));
    void *blob = contact ? malloc(door.size) : NULL;
    if (!blob) {
        free(contact);
        return tow_fail_memory();
    }
    tow_ref_init(&contact->ref, destroy);
    pthread_mutex_init(&contact->lock, NULL);
    contact->door_blob = (tow_bytes){memcpy(blob, door.data, door.size), door.size};
    set->versions = &contact->ref;
    return TOW_OK;
}

static tow_status start_inquiry(tow_tensors *set, struct tow_contact *contact)
{
    struct tow_inquiry *inquiry = &contact->inquiry;
    if (contact->stage == KNOCKING)
        return tow_inquiry_tell(inquiry, set->scope, &(uint32_t){TOW_IF_UNPUBLISHED},
                                sizeof(uint32_t));
    if (contact->stage == READING_EXHIBIT)
        return tow_inquiry_read(inquiry, contact->info.desk, TOW_DESK_EXHIBIT);
    if (contact->stage == LOOKING)
        return tow_inquiry_ask(inquiry, contact->info.desk, (struct tow_ask){.kind = TOW_ASK_STATE},
                               NULL, 0);
    tow_status status = contact->door
                            ? TOW_OK
                            : tow_scope_visit(set->agent, set->scope, contact->door_blob.data,
                                              contact->door_blob.size, &contact->door);
    return status == TOW_OK ? tow_inquiry_read(inquiry, contact->door, 0) : status;
}

/* Takes in what the door or the exhibit has. */
static tow_status take_reply(tow_tensors *set, struct tow_contact *contact)
{
    struct tow_contact_info *info = &contact->info;
    struct tow_reader reply = tow_inquiry_reply(&contact->inquiry), no_door;
    if (contact->stage == READING_DOOR) {
        struct tow_reader card = tow_get_part(&reply, tow_get_u32(&reply));
        return tow_scope_visit(set->agent, set->scope, card.failed ? reply.data : card.data,
                               card.size, &info->desk);
    }
    info->lineage = tow_hash(0, reply.data, reply.size);
    tow_status status = tow_blob_read(set->agent, set->scope, reply, &no_door, &info->snapshot);
    if (status == TOW_OK)
        tow_inquiry_destroy(&contact->inquiry); /* which frees the long reply */
    return status;
}

/* Under the lock. Polls the inquiry, which it starts if `pause` has passed since the last. TOW_OK
 * if the contact has come to its next stage. */
static tow_status step(tow_tensors *set, struct tow_contact *contact, uint64_t pause)
{
    if (contact->stage == KNOCKING && set->is_published) {
        tow_inquiry_stop(&contact->inquiry);
        contact->stage = READING_DOOR;
        contact->rested_at = 0;
    }
    tow_status status = TOW_PENDING;
    if (!tow_inquiry_is_busy(&contact->inquiry) && tow_now() - contact->rested_at >= pause)
        status = start_inquiry(set, contact);
    if (!tow_inquiry_is_busy(&contact->inquiry))
        return status;
    struct tow_desk_state state = {0};
    status = contact->stage == LOOKING ? tow_inquiry_poll_state(&contact->inquiry, &state)
                                       : tow_inquiry_poll(&contact->inquiry);
    if (contact->stage == KNOCKING && status == TOW_ERR_MISMATCH) {
        set->is_published = true;
        return TOW_OK;
    }
    if (status != TOW_OK)
        return status == TOW_REPLY_LOST ? TOW_PENDING : status;
    if (contact->stage == KNOCKING || contact->stage == LOOKING) {
        contact->version = state.version;
        contact->rested_at = tow_now();
        return TOW_PENDING;
    }
    if ((status = take_reply(set, contact)) == TOW_OK)
        contact->stage++;
    return status;
}

tow_status tow_contact_open(tow_tensors *set, struct tow_contact_info *info)
{
    struct tow_contact *contact = contact_of(set);
    tow_status status = TOW_OK;
    pthread_mutex_lock(&contact->lock);
    while (status == TOW_OK && contact->stage != LOOKING)
        status = step(set, contact, LOOK_NS);
    *info = contact->info;
    pthread_mutex_unlock(&contact->lock);
    return status;
}

/* Gives the set's version if that is known to be above `after`, and otherwise 0. */
static tow_status look(tow_tensors *set, uint64_t after, uint64_t pause, uint64_t *version)
{
    struct tow_contact *contact = contact_of(set);
    tow_status status = TOW_OK;
    pthread_mutex_lock(&contact->lock);
    while (status == TOW_OK)
        status = step(set, contact, contact->version > after ? GLANCE_NS : pause);
    *version = contact->version > after ? contact->version : 0;
    pthread_mutex_unlock(&contact->lock);
    if (status < 0)
        return tow_fail(status, "no version can come from \"%.100s\": %s", tow_tensors_owner(set),
                        tow_last_error());
    return TOW_OK;
}

/* So that the next wait starts with a look of its own. */
static void forget_version(tow_tensors *set)
{
    struct tow_contact *contact = contact_of(set);
    pthread_mutex_lock(&contact->lock);
    if (contact->stage == LOOKING)
        tow_inquiry_stop(&contact->inquiry);
    contact->version = contact->rested_at = 0;
    pthread_mutex_unlock(&contact->lock);
}

tow_status tow_contacts_await(tow_tensors *const *sets, size_t count, uint64_t after,
                              uint64_t deadline, uint64_t *version)
{
    for (uint64_t nap = 50 * TOW_US;; nap = tow_min(2 * nap, 2 * TOW_MS)) {
        uint64_t lowest = UINT64_MAX, its;
        for (size_t i = 0; i < count; i++) {
            tow_status status = look(sets[i], after, lowest ? LOOK_NS : GLANCE_NS, &its);
            if (status != TOW_OK)
                return status;
            lowest = tow_min(lowest, its);
        }
        for (size_t i = 0; lowest && i < count; i++)
            forget_version(sets[i]);
        if ((*version = lowest))
            return TOW_OK;
        if (tow_now() >= deadline)
            return TOW_PENDING;
        nanosleep(&(struct timespec){.tv_nsec = (long)nap}, NULL);
    }
}
