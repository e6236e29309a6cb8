/* Deregistering without waiting for peers. */
#include "agent/register.h"

/* A deregistration that waits, on the loop, for a peer to leave the region. */
struct invalidation {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_chain node;
    struct tow_agent *agent;
    struct tow_region *region;
    tow_completion completion;
    uint64_t pause;
};

static void destroy_invalidation(struct tow_ref *ref)
{
    struct invalidation *invalidation = TOW_CONTAINER(ref, struct invalidation, ref);
    tow_ref_put(&invalidation->region->ref);
    free(invalidation);
}

static void complete(struct invalidation *invalidation, tow_status status)
{
    invalidation->completion.done(invalidation->completion.arg, status);
    tow_ref_put(&invalidation->ref);
}

/* If the agent is closing, tow_invalidations_end() completes it instead. */
static enum tow_step retry(struct tow_task *task)
{
    struct invalidation *invalidation = TOW_CONTAINER(task, struct invalidation, task);
    struct tow_agent *agent = invalidation->agent;
    if (!invalidation->pause || tow_agent_enter(agent) != TOW_OK)
        return TOW_STEP_IDLE;
    bool done = tow_remove(&(struct tow_removal){agent, {&invalidation->region, 1}}, 0) == TOW_OK;
    invalidation->pause = done ? 0 : tow_min(2 * invalidation->pause, 50 * TOW_MS);
    tow_task_wake_at(task, done ? TOW_NEVER : tow_now() + invalidation->pause);
    if (done) {
        pthread_mutex_lock(&agent->invalidations.lock);
        tow_chain_remove(&invalidation->node);
        pthread_mutex_unlock(&agent->invalidations.lock);
    }
    tow_lifetime_leave(&agent->lifetime);
    if (done)
        complete(invalidation, TOW_OK);
    return TOW_STEP_IDLE;
}

void tow_invalidations_end(struct tow_invalidations *invalidations, tow_status status)
{
    for (struct tow_chain *node; (node = tow_chain_pop(&invalidations->waiting));)
        complete(TOW_CONTAINER(node, struct invalidation, node), status);
}

tow_status tow_invalidate(struct tow_agent *agent, struct tow_region *region,
                          const tow_completion *completion)
{
    struct invalidation *invalidation = malloc(sizeof(*invalidation));
    tow_status status = invalidation ? tow_remove(&(struct tow_removal){agent, {&region, 1}}, 0)
                                     : tow_fail_memory();
    if (status != TOW_ERR_TIMEOUT) {
        free(invalidation);
        return status;
    }
    *invalidation = (struct invalidation){
        .agent = agent, .region = region, .completion = *completion, .pause = 100 * TOW_US};
    tow_ref_init(&invalidation->ref, destroy_invalidation);
    tow_ref_get(&region->ref);
    tow_task_init(&invalidation->task, agent->services.loop, &invalidation->ref, retry, NULL);
    pthread_mutex_lock(&agent->invalidations.lock);
    tow_chain_append(&agent->invalidations.waiting, &invalidation->node);
    pthread_mutex_unlock(&agent->invalidations.lock);
    tow_task_wake(&invalidation->task);
    return TOW_PENDING;
}
