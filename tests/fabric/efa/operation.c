/* What an operation takes from its caller, and gives back with its completion. */
#include "double.h"

/* What the provider leaves in an outstanding operation's context. No pointer in it is valid. */
static struct fi_context scribble_of(const struct operation *operation)
{
    void *mark = (void *)~(uintptr_t)operation;
    return (struct fi_context){{mark, mark, mark, mark}};
}

static size_t find_context(const struct endpoint *endpoint, const void *context)
{
    size_t index = 0;
    while (index < endpoint->context_count && endpoint->contexts[index] != context)
        index++;
    return index;
}

static void take_context(struct endpoint *endpoint, const struct operation *operation)
{
    if (find_context(endpoint, operation->context) < endpoint->context_count)
        die("the context %p is reused while its operation is outstanding",
            (void *)operation->context);
    endpoint->contexts[endpoint->context_count++] = operation->context;
    *operation->context = scribble_of(operation);
}

static void return_context(struct endpoint *endpoint, const struct operation *operation)
{
    struct fi_context scribble = scribble_of(operation);
    if (memcmp(operation->context, &scribble, sizeof scribble) != 0)
        die("the context %p is overwritten or reused while its operation is outstanding",
            (void *)operation->context);
    size_t index = find_context(endpoint, operation->context);
    endpoint->contexts[index] = endpoint->contexts[--endpoint->context_count];
}

static size_t *queue_use(struct endpoint *endpoint, const struct operation *operation)
{
    return operation->kind == RECEIVE ? &endpoint->rx_used : &endpoint->tx_used;
}

struct operation *operation_create(struct endpoint *endpoint, const struct operation *model)
{
    struct operation *operation = allocate(sizeof *operation);
    *operation = *model;
    operation->serial = ++endpoint->last_serial;
    if (operation->context)
        take_context(endpoint, operation);
    ++*queue_use(endpoint, operation);
    return operation;
}

void operation_finish(struct endpoint *endpoint, struct operation *operation, int error)
{
    operation->error = error;
    if (!operation->context)
        operation_free(endpoint, operation);
    else if (shuffler_delay(&endpoint->cq->shuffler, &endpoint->done, &operation->item))
        event_counts[EFA_DOUBLE_REORDERED_COMPLETIONS]++;
}

void operation_release(struct endpoint *endpoint, const struct operation *operation)
{
    region_release(operation->region);
    if (operation->kind != RECEIVE)
        av_release(endpoint->av, operation->index);
}

void operation_free(struct endpoint *endpoint, struct operation *operation)
{
    if (operation->context) {
        return_context(endpoint, operation);
        operation_release(endpoint, operation);
    }
    --*queue_use(endpoint, operation);
    free(operation->request);
    free(operation);
}
