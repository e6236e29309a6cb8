#include "engines/rma/vigil.h"

#include "base/log.h"

#define QUIET_NS (30000 * TOW_MS)  /* between two nudges of a session that owes nothing */
#define SILENCE_NS (5000 * TOW_MS) /* before one that does is cut off, if the timeout allows */

static struct tow_rma_session *session_of(struct tow_chain *at)
{
    return TOW_CONTAINER(at, struct tow_rma_session, in_vigil);
}

static void nudge(struct tow_rma_session *session)
{
    session->worker->driver->nudge(session->worker, session->connection.ep);
}

void tow_rma_vigil_init(struct tow_rma_vigil *vigil)
{
    tow_chain_init(&vigil->quiet);
    tow_chain_init(&vigil->owing);
}

void tow_rma_vigil_add(struct tow_rma_vigil *vigil, struct tow_rma_session *session)
{
    if (!session->worker->driver->nudge)
        return;
    if (tow_chain_empty(&vigil->quiet))
        vigil->quiet_at = tow_now() + QUIET_NS;
    tow_chain_move(&vigil->quiet, &session->in_vigil);
}

void tow_rma_vigil_await(struct tow_rma_vigil *vigil, struct tow_rma_session *session)
{
    if (!session->worker->driver->nudge)
        return;
    uint64_t timeout = session->worker->core->services->settings->timeout_ns;
    session->patience = tow_patience_start(tow_min(SILENCE_NS, timeout / 2), tow_now());
    tow_chain_move(&vigil->owing, &session->in_vigil);
    vigil->owing_at = tow_min(vigil->owing_at, tow_patience_next(&session->patience));
}

static void look_at(struct tow_rma_vigil *vigil, struct tow_rma_leases *leases,
                    struct tow_rma_session *session, uint64_t now)
{
    tow_patience_renew(&session->patience, session->connection.heard_at);
    if (!tow_rma_leases_are_recalled(leases, &session->borrower)) {
        tow_rma_vigil_add(vigil, session);
    } else if (tow_patience_spent(&session->patience, now)) {
        tow_log(TOW_LOG_WARN, "route %s cuts off \"%s\", which is silent and holds leases",
                leases->route, session->borrower.name);
        tow_chain_remove(&session->in_vigil);
        tow_rma_session_end_soon(session);
    } else {
        if (now >= session->patience.moved_at + TOW_RMA_NUDGE_NS / 2)
            nudge(session);
        vigil->owing_at = tow_min(vigil->owing_at, tow_patience_next(&session->patience));
    }
}

void tow_rma_vigil_keep(struct tow_rma_vigil *vigil, struct tow_rma_leases *leases, uint64_t *due)
{
    if (tow_chain_empty(&vigil->quiet) && tow_chain_empty(&vigil->owing))
        return;
    uint64_t now = tow_now();
    if (now >= vigil->owing_at) {
        vigil->owing_at = now + TOW_RMA_NUDGE_NS;
        tow_chain_each (at, &vigil->owing)
            look_at(vigil, leases, session_of(at), now);
    }
    if (now >= vigil->quiet_at) {
        vigil->quiet_at = now + QUIET_NS;
        tow_chain_each (at, &vigil->quiet)
            nudge(session_of(at));
    }
    *due = tow_min(*due, vigil->quiet_at);
    if (!tow_chain_empty(&vigil->owing))
        *due = tow_min(*due, vigil->owing_at);
}
