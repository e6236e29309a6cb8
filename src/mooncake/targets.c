#include "mooncake/targets.h"

#include "base/error.h"

#include <search.h>

/* All of it is under the targets' lock. It stays while it has a survey or a user. */
struct target {
    const char *address; /* the key of the tree; the text follows the struct */
    struct mc_survey *survey;
    uint64_t doubted_at; /* a survey that is older than this is not handed out */
    size_t users;
    bool fetching;
    uint64_t failures;      /* of fetches, ever */
    uint64_t failure_began; /* when the last of those was asked for */
    struct tow_fault failure;
};

static int compare_targets(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void destroy_survey(struct tow_ref *ref)
{
    free(TOW_CONTAINER(ref, struct mc_survey, ref));
}

static void free_target(void *node)
{
    struct target *target = node;
    if (target->survey)
        tow_ref_put(&target->survey->ref);
    free(target);
}

void mc_targets_init(struct mc_targets *targets, tow_agent *agent, tow_discovery *discovery)
{
    *targets =
        (struct mc_targets){agent, discovery, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

void mc_targets_free(struct mc_targets *targets)
{
    tdestroy(targets->tree, free_target);
}

static void add_spans(struct mc_survey *survey, const tow_list *regions)
{
    tow_block block;
    for (size_t i = 0, count = tow_list_count(regions); i < count; i++) {
        tow_list_get(regions, i, 1, &block);
        survey->spans[survey->count++] =
            (struct mc_span){block.address, block.length, block.device, tow_list_type(regions)};
    }
}

static int compare_addresses(const void *left, const void *right)
{
    const struct mc_span *one = left, *other = right;
    return tow_compare({one->address, other->address});
}

static tow_status fetch(const struct mc_targets *targets, const char *address, uint64_t now,
                        struct mc_survey **out)
{
    char peer[TOW_NAME_MAX + 1];
    tow_list *host = NULL, *gpu = NULL;
    tow_status status = tow_discovery_load(targets->discovery, address, peer);
    if (status == TOW_OK)
        status = tow_peer_regions(targets->agent, peer, TOW_MEM_HOST, &host);
    if (status == TOW_OK)
        status = tow_peer_regions(targets->agent, peer, TOW_MEM_CUDA, &gpu);
    size_t size = (tow_list_count(host) + tow_list_count(gpu)) * sizeof(struct mc_span);
    struct mc_survey *survey = status == TOW_OK ? calloc(1, sizeof(*survey) + size) : NULL;
    if (survey) {
        tow_ref_init(&survey->ref, destroy_survey);
        tow_text_copy(survey->peer, sizeof(survey->peer), peer);
        survey->asked_at = now;
        add_spans(survey, host);
        add_spans(survey, gpu);
        survey->first_address = survey->count ? survey->spans[0].address : 0;
        qsort(survey->spans, survey->count, sizeof(struct mc_span), compare_addresses);
    }
    tow_list_destroy(host);
    tow_list_destroy(gpu);
    *out = survey;
    return status == TOW_OK && !survey ? tow_fail_memory() : status;
}

/* Fetches, outside the lock. An engine that has gone from the address is forgotten, so that peers
 * which come and go take no lasting memory. */
static void refresh(struct mc_targets *targets, struct target *target)
{
    struct mc_survey *old = target->survey, *fresh;
    uint64_t now = tow_now();
    target->fetching = true;
    pthread_mutex_unlock(&targets->lock);
    struct tow_fault fault = tow_fault_of(fetch(targets, target->address, now, &fresh));
    bool gone =
        old && (fresh ? strcmp(old->peer, fresh->peer) != 0 : fault.status == TOW_ERR_PEER_LOST);
    if (gone)
        tow_peer_invalidate(targets->agent, old->peer);
    pthread_mutex_lock(&targets->lock);
    if (fresh || gone)
        target->survey = fresh;
    if (old && (fresh || gone))
        tow_ref_put(&old->ref);
    if (!fresh) {
        target->failure = fault;
        target->failure_began = now;
        target->failures++;
    }
    target->fetching = false;
    pthread_cond_broadcast(&targets->fetched);
}

/* Shares the failure of a fetch that began after this call did. One that was already running may
 * have been refused before the target came up, so that is shared only if it timed out. */
static tow_status await_survey(struct mc_targets *targets, struct target *target, uint64_t since)
{
    uint64_t failures = target->failures, began = 0;
    since = tow_max(since, target->doubted_at);
    while (!target->survey || target->survey->asked_at < since) {
        began = began ? began : tow_now();
        if (target->failures != failures &&
            (target->failure_began >= began || target->failure.status == TOW_ERR_TIMEOUT))
            return tow_fault_raise(&target->failure);
        if (target->fetching)
            pthread_cond_wait(&targets->fetched, &targets->lock);
        else
            refresh(targets, target);
    }
    return TOW_OK;
}

static struct target *find(const struct mc_targets *targets, const char *address)
{
    struct target **found = tfind(&address, &targets->tree, compare_targets);
    return found ? *found : NULL;
}

static struct target *add(struct mc_targets *targets, const char *address)
{
    size_t size = strlen(address) + 1;
    struct target *target = calloc(1, sizeof(*target) + size);
    if (!target)
        return NULL;
    target->address = memcpy(target + 1, address, size);
    if (tsearch(target, &targets->tree, compare_targets))
        return target;
    free(target);
    return NULL;
}

tow_status mc_targets_survey(struct mc_targets *targets, const char *address, uint64_t since,
                             struct mc_survey **survey)
{
    pthread_mutex_lock(&targets->lock);
    struct target *target = find(targets, address);
    if (!target && !(target = add(targets, address))) {
        pthread_mutex_unlock(&targets->lock);
        return tow_fail_memory();
    }
    target->users++;
    tow_status status = await_survey(targets, target, since);
    if (status == TOW_OK)
        tow_ref_get(&(*survey = target->survey)->ref);
    if (--target->users == 0 && !target->survey) {
        tdelete(target, &targets->tree, compare_targets);
        free(target);
    }
    pthread_mutex_unlock(&targets->lock);
    return status;
}

void mc_targets_doubt(struct mc_targets *targets, const char *address)
{
    pthread_mutex_lock(&targets->lock);
    struct target *target = find(targets, address);
    if (target)
        target->doubted_at = tow_now();
    pthread_mutex_unlock(&targets->lock);
}

const struct mc_span *mc_survey_find(const struct mc_survey *survey, uint64_t address,
                                     uint64_t length)
{
    const struct mc_span *span = bsearch(&(struct mc_span){address, 1}, survey->spans,
                                         survey->count, sizeof(*span), mc_span_compare);
    return span && mc_span_holds(span, address, length) ? span : NULL;
}
