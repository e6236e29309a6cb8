/* Serves the calls that backends make, from the agent's parts. */
#include "agent/agent.h"

#include "schedule/preamble.h"

static struct tow_agent *agent_of(const struct tow_services *services)
{
    return TOW_CONTAINER(services, struct tow_agent, services);
}

static size_t number_of(const struct tow_route *route)
{
    size_t number = 0;
    while (tow_routes[number] && tow_routes[number] != route)
        number++;
    return number;
}

static bool permits(const struct tow_services *services, const struct tow_route *route)
{
    return agent_of(services)->routes.permitted >> number_of(route) & 1;
}

static uint64_t hold_regions(struct tow_services *services)
{
    struct tow_table *table = &agent_of(services)->registry.table;
    pthread_rwlock_rdlock(&table->lock);
    return table->deaths + agent_of(services)->fences.last_number;
}

static void release_regions(struct tow_services *services)
{
    pthread_rwlock_unlock(&agent_of(services)->registry.table.lock);
}

static tow_status check(struct tow_services *services, struct tow_access *access)
{
    return tow_table_check(&agent_of(services)->registry.table, access);
}

static tow_status check_key(struct tow_services *services, const struct tow_scope_key *key,
                            bool write)
{
    return tow_scopes_check(&agent_of(services)->registry.scopes, key, write);
}

static struct tow_fence fence_of(struct tow_services *services, const char *name)
{
    return tow_fences_find(&agent_of(services)->fences, name);
}

/* Whether a batch is a question for a scope. If so, it leaves `batch` at what follows the mark. */
static bool is_question(struct tow_reader *batch)
{
    tow_preamble_take(batch, &(struct tow_preamble){0}, &(struct tow_reader){0});
    return tow_get_u32(batch) == TOW_QUESTION_MARK;
}

static tow_status answer(struct tow_services *services, struct tow_reader question,
                         void (*acknowledge)(void *), void *arg)
{
    hold_regions(services);
    tow_status status = tow_scopes_answer(&agent_of(services)->registry.scopes, question);
    release_regions(services);
    if (status == TOW_OK && acknowledge)
        acknowledge(arg);
    return status;
}

static tow_status deliver(struct tow_services *services, const char *sender, const void *batch,
                          size_t size, void (*acknowledge)(void *), void *arg)
{
    struct tow_agent *agent = agent_of(services);
    struct tow_reader question = tow_reader_of(batch, size);
    if (is_question(&question))
        return answer(services, question, acknowledge, arg);
    tow_status status = tow_inbox_put(&agent->inbox, sender, batch, size, acknowledge, arg);
    if (status == TOW_OK && size)
        tow_wakeup_raise(&agent->lifetime.wakeup);
    return status;
}

static void dismiss(struct tow_services *services, unsigned left, uint64_t initiator)
{
    struct tow_agent *agent = agent_of(services);
    for (size_t id = 0; agent->routes.open && id < tow_backends_end; id++) {
        void *instance = agent->registry.instances.at[id];
        if (instance && (left & tow_backends[id]->one_sided.leave_bit))
            tow_backends[id]->one_sided.dismiss(instance, initiator, left);
    }
}

static struct tow_served *open_served(struct tow_services *services, const char *name,
                                      const struct tow_route *route)
{
    return &tow_tally_open(&agent_of(services)->peers.tallies, name)->served[number_of(route)];
}

static void close_served(struct tow_served *served)
{
    tow_tally_close(served->tally);
}

static tow_status gpu_loop(struct tow_services *services, struct tow_loop **loop)
{
    struct tow_agent *agent = agent_of(services);
    if ((*loop = agent->gpu_loop))
        return TOW_OK;
    pthread_mutex_lock(&agent->gpu_loop_lock);
    tow_status status = TOW_OK;
    if (!(*loop = agent->gpu_loop) &&
        (status = tow_loop_create(services->settings->threads, loop)) == TOW_OK)
        agent->gpu_loop = *loop;
    pthread_mutex_unlock(&agent->gpu_loop_lock);
    return status;
}

void tow_services_init(struct tow_agent *agent)
{
    agent->services = (struct tow_services){.settings = &agent->settings.common,
                                            .permits = permits,
                                            .hold_regions = hold_regions,
                                            .release_regions = release_regions,
                                            .check = check,
                                            .check_key = check_key,
                                            .fence_of = fence_of,
                                            .deliver = deliver,
                                            .dismiss = dismiss,
                                            .open_served = open_served,
                                            .close_served = close_served,
                                            .gpu_loop = gpu_loop};
    pthread_mutex_init(&agent->gpu_loop_lock, NULL);
}
