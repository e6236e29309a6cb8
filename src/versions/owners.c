#include "versions/owners.h"

#define LEAVING_NS (1000 * TOW_MS)

tow_status tow_owners_init(struct tow_owners *owners, const struct tow_order *order,
                           uint64_t reader)
{
    if (!(owners->at = calloc((size_t)order->party_count + 1, sizeof(*owners->at))))
        return tow_fail_memory();
    owners->reader = reader;
    for (; owners->count < order->party_count; owners->count++) {
        tow_tensors *set = owners->at[owners->count].set = order->theirs[owners->count];
        if (!set->versions)
            return tow_fail(TOW_ERR_INVALID,
                            "\"%.200s\" has no versions, and so cannot be pulled together with "
                            "tensors that are published; pull each by their names",
                            tow_tensors_owner(set));
    }
    return TOW_OK;
}

void tow_owners_ask_anew(struct tow_owners *owners)
{
    for (uint32_t i = 0; i < owners->count; i++) {
        owners->at[i].has_answered = false;
        owners->at[i].asked_at = 0;
    }
}

tow_status tow_owners_lose(struct tow_owners *owners, struct tow_owner *owner, tow_status status)
{
    if (status == TOW_ERR_CLOSED || status == TOW_ERR_NO_MEMORY)
        return status;
    owners->lost_count += owner->loss.status == TOW_OK;
    tow_fault_keep(&owner->loss, status);
    tow_inquiry_stop(&owner->inquiry);
    return TOW_OK;
}

static void note_route(struct tow_owner *owner)
{
    tow_link_info link;
    if (!owner->route)
        owner->route = tow_request_route(owner->inquiry.request);
    owner->link_rate = 0;
    for (size_t i = 0; tow_request_link(owner->inquiry.request, i, &link) == TOW_OK; i++)
        owner->link_rate += link.state == TOW_LINK_UP ? link.rate : 0;
}

/* An answer to an ask from before tow_owners_ask_anew() is passed over. */
static tow_status take_answer(struct tow_owner *owner)
{
    struct tow_desk_state state;
    tow_status status = tow_inquiry_poll_state(&owner->inquiry, &state);
    if (status == TOW_ERR_MISMATCH)
        return tow_fail(TOW_ERR_LIMIT, "\"%.100s\" has no room for another reader",
                        tow_tensors_owner(owner->set));
    if (status == TOW_REPLY_LOST)
        owner->asked_at = 0;
    if (status != TOW_OK || !owner->asked_at)
        return status == TOW_REPLY_LOST ? TOW_OK : status;
    note_route(owner);
    owner->state = state;
    owner->has_answered = true;
    owner->busy_at = state.coming ? tow_now() : owner->busy_at;
    return TOW_OK;
}

static tow_status tend(const struct tow_owners *owners, struct tow_owner *owner, uint64_t pause)
{
    tow_status status = owner->is_open ? TOW_OK : tow_contact_open(owner->set, &owner->contact);
    if (!(owner->is_open = status == TOW_OK))
        return status;
    if (tow_inquiry_is_busy(&owner->inquiry) && (status = take_answer(owner)) != TOW_OK)
        return status;
    if (tow_now() - owner->asked_at < pause)
        return TOW_OK;
    owner->asked_at = tow_now();
    struct tow_ask ask = {
        .kind = TOW_ASK_SEAT, .reader = owners->reader, .version = owners->reserved};
    return tow_inquiry_ask(&owner->inquiry, owner->contact.desk, ask, NULL, 0);
}

tow_status tow_owners_tend(struct tow_owners *owners, uint64_t pause, struct tow_vigil *vigil)
{
    vigil->count = 0;
    for (struct tow_owner *owner = owners->at; owner < owners->at + owners->count; owner++) {
        tow_status status = owner->loss.status == TOW_OK ? tend(owners, owner, pause) : TOW_OK;
        if (status < 0 && (status = tow_owners_lose(owners, owner, status)) != TOW_OK)
            return status;
        tow_vigil_add(vigil, &owner->inquiry);
    }
    return TOW_OK;
}

struct tow_census tow_owners_census(const struct tow_owners *owners)
{
    struct tow_census census = {.all_have_answered = true};
    const struct tow_owner *end = owners->at + owners->count;
    for (const struct tow_owner *owner = owners->at; owner < end; owner++) {
        if (owner->loss.status != TOW_OK)
            continue;
        census.all_have_answered &= owner->has_answered;
        /* Without a reservation, a version is worth pulling even while the next is waiting. */
        bool is_spent = owners->reserved || !owner->state.version;
        census.highest = tow_max(census.highest,
                                 tow_max(owner->state.version, is_spent ? owner->state.coming : 0));
        census.busy_at = tow_max(census.busy_at, owner->busy_at);
    }
    for (const struct tow_owner *owner = owners->at; owner < end; owner++) {
        if (owner->loss.status == TOW_OK &&
            (!owner->has_answered || !census.highest || owner->state.version != census.highest))
            census.laggard = owner;
    }
    census.common = census.laggard ? 0 : census.highest;
    return census;
}

bool tow_owners_have_moved_on(const struct tow_owners *owners, uint64_t version)
{
    bool any = false;
    for (const struct tow_owner *owner = owners->at; owner < owners->at + owners->count; owner++)
        any |=
            owner->loss.status == TOW_OK && owner->has_answered && owner->state.version != version;
    return any;
}

void tow_owners_leave(struct tow_owners *owners, uint64_t version)
{
    struct tow_ask ask = {.kind = TOW_ASK_LEAVE, .reader = owners->reader, .version = version};
    uint64_t deadline = version ? tow_now() + LEAVING_NS : 0;
    struct tow_owner *end = owners->at + owners->count;
    for (struct tow_owner *owner = owners->at; owner < end; owner++) {
        tow_inquiry_abandon(&owner->inquiry); /* the owner still gets the two asks in order */
        if (owner->is_open && owner->loss.status == TOW_OK)
            tow_inquiry_tell(&owner->inquiry, owner->contact.desk, &ask, sizeof(ask));
    }
    for (struct tow_owner *owner = owners->at; owner < end; owner++) {
        uint64_t now = tow_now();
        if (tow_inquiry_is_busy(&owner->inquiry) && now < deadline)
            tow_request_wait(owner->inquiry.request, (int)((deadline - now) / TOW_MS));
        tow_inquiry_abandon(&owner->inquiry);
        tow_inquiry_destroy(&owner->inquiry);
    }
    free(owners->at);
}
