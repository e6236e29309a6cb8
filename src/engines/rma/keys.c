#include "engines/rma/keys.h"

/* Adds the key to the core's `gpu_keys`, or takes it out. With `keeps`, its CUDA context may be
 * used for good. */
static void enlist(struct tow_rma_core *core, struct tow_rma_key *key, bool adds, bool keeps)
{
    struct tow_chain *all = &core->gpu_keys;
    pthread_mutex_lock(&core->lock);
    if (adds)
        tow_chain_append(all, &key->in_gpu_keys);
    else
        tow_chain_remove(&key->in_gpu_keys);
    if (keeps && !core->kept_gpu)
        core->kept_gpu = key->gpu;
    core->gpu = core->kept_gpu || tow_chain_empty(all)
                    ? core->kept_gpu
                    : TOW_CONTAINER(all->next, struct tow_rma_key, in_gpu_keys)->gpu;
    pthread_mutex_unlock(&core->lock);
}

struct tow_rma_key *tow_rma_key_create(struct tow_rma_core *core, const struct tow_region *region)
{
    struct tow_rma_key *key =
        calloc(1, sizeof(*key) + core->context_count * sizeof(*key->mappings));
    if (key && region->type == TOW_MEM_CUDA) {
        key->gpu = region->facts.context;
        enlist(core, key, true, tow_gpu()->keep_context(&region->facts));
    }
    return key;
}

void tow_rma_key_destroy(struct tow_rma_core *core, struct tow_rma_key *key)
{
    for (unsigned i = 0; i < core->context_count; i++) {
        if (core->contexts[i])
            core->driver->unmap(core->contexts[i], &key->mappings[i]);
    }
    if (key->gpu)
        enlist(core, key, false, false);
    free(key);
}

const struct tow_rma_key *tow_rma_key_of(const struct tow_rma_core *core,
                                         const struct tow_region *local)
{
    uint8_t id = core->driver->id;
    return local->keys[id] ? local->keys[id] : tow_region_pin(local, id);
}

void *tow_rma_memory_of(const struct tow_rma_context *context, const struct tow_region *local)
{
    const struct tow_rma_key *key = tow_rma_key_of(context->core, local);
    return key ? key->mappings[context->number].memory : NULL;
}

tow_status tow_rma_key_list(struct tow_reader bytes, void **out)
{
    struct tow_rma_listed_key *key = malloc(sizeof(*key) + bytes.size);
    if (!key)
        return tow_fail_memory();
    key->size = bytes.size;
    memcpy(key->packed, bytes.data, bytes.size);
    *out = key;
    return TOW_OK;
}

struct tow_reader tow_rma_listed_key_of(const struct tow_rma_core *core,
                                        const struct tow_region *remote)
{
    const struct tow_rma_listed_key *key = remote->keys[core->driver->id];
    return key ? tow_reader_of(key->packed, key->size) : tow_reader_of(NULL, 0);
}
