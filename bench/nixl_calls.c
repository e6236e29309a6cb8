/* Times the calls of NIXL's C API that move no bytes. */
#include "nixl_side.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK UINT64_C(256)
#define BUFFER (64 * TOW_KIB)
#define PAGE_STRIDE UINT64_C(8192)
#define CALLS 200

nixl_capi_agent_t make_agent(const char *name, const struct options *options)
{
    nixl_capi_agent_config_t config = {.enable_prog_thread = !options->spin,
                                       .num_workers = 1,
                                       .pthr_delay_us = options->delay_us,
                                       .lthr_delay_us = 100000};
    nixl_capi_agent_t agent;
    nixl_capi_mem_list_t mems;
    nixl_capi_params_t params;
    nixl_capi_backend_t backend;
    const char *plugin = options->path ? "POSIX" : "UCX";
    MUST(nixl_capi_create_configured_agent(name, &config, &agent));
    MUST(nixl_capi_get_plugin_params(agent, plugin, &mems, &params));
    for (size_t i = 0; i < options->parameter_count; i++)
        MUST(
            nixl_capi_params_add(params, options->parameters[i].key, options->parameters[i].value));
    MUST(nixl_capi_create_backend(agent, plugin, params, &backend));
    return agent;
}

static int *numbers(uint64_t count, bool shuffled, uint64_t seed)
{
    int *at = malloc(count * sizeof(*at));
    require(at, "allocate");
    for (uint64_t i = 0; i < count; i++) {
        seed = seed * UINT64_C(6364136223846793005) + 1442695040888963407;
        uint64_t other = shuffled ? (seed >> 32) % (i + 1) : i;
        at[i] = (int)i;
        at[i] = at[other];
        at[other] = (int)i;
    }
    return at;
}

/* Every second block of a pool. `*listed_at` is when the list was whole. */
static nixl_capi_xfer_dlist_handle_t prepare(const struct side *side, bool remote, const int *order,
                                             uint64_t count, nixl_capi_xfer_dlist_t *list,
                                             uint64_t *listed_at)
{
    nixl_capi_xfer_dlist_handle_t prepared;
    uint64_t base = remote ? side->remote_base : (uintptr_t)side->pool.bytes;
    MUST(nixl_capi_create_xfer_dlist(NIXL_CAPI_MEM_DRAM, list));
    for (uint64_t i = 0; i < count; i++)
        MUST(nixl_capi_xfer_dlist_add_desc(*list, base + 2 * BLOCK * (uint64_t)order[i], BLOCK, 0));
    *listed_at = tow_now();
    MUST(nixl_capi_prep_xfer_dlist(side->agent, remote ? "target" : "", *list, &prepared, NULL));
    return prepared;
}

static void release(const struct side *side, nixl_capi_xfer_dlist_t list,
                    nixl_capi_xfer_dlist_handle_t prepared)
{
    MUST(nixl_capi_release_xfer_dlist_handle(side->agent, prepared));
    MUST(nixl_capi_destroy_xfer_dlist(list));
}

static uint64_t time_preparing(const struct side *side, const char *kind, uint64_t count,
                               uint64_t seed)
{
    int *order = numbers(count, strstr(kind, "shuffled"), seed);
    nixl_capi_xfer_dlist_t list;
    uint64_t listed_at, before = tow_now();
    nixl_capi_xfer_dlist_handle_t prepared = prepare(side, true, order, count, &list, &listed_at);
    uint64_t ns = tow_now() - (strstr(kind, "list") ? before : listed_at);
    release(side, list, prepared);
    free(order);
    return ns;
}

static uint64_t time_making(const struct side *side, uint64_t count, uint64_t seed)
{
    int *order = numbers(count, false, 0);
    int *here = numbers(count, true, seed), *there = numbers(count, true, ~seed);
    nixl_capi_xfer_dlist_t lists[2];
    nixl_capi_xfer_dlist_handle_t sides[2];
    nixl_capi_xfer_req_t request;
    uint64_t listed_at;
    for (int i = 0; i < 2; i++)
        sides[i] = prepare(side, i, order, count, &lists[i], &listed_at);
    uint64_t before = tow_now();
    MUST(nixl_capi_make_xfer_req(side->agent, NIXL_CAPI_XFER_OP_READ, sides[0], here, count,
                                 sides[1], there, count, &request, NULL));
    uint64_t ns = tow_now() - before;
    MUST(nixl_capi_release_xfer_req(side->agent, request));
    MUST(nixl_capi_destroy_xfer_req(request));
    for (int i = 0; i < 2; i++)
        release(side, lists[i], sides[i]);
    free(order);
    free(here);
    free(there);
    return ns;
}

static char *map_pages(uint64_t count)
{
    char *pages = mmap(NULL, count * PAGE_STRIDE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    require(pages != MAP_FAILED, "map");
    return pages;
}

static nixl_capi_reg_dlist_t list_pages(const char *first, uint64_t count)
{
    nixl_capi_reg_dlist_t list;
    MUST(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_DRAM, &list));
    for (uint64_t i = 0; i < count; i++)
        MUST(nixl_capi_reg_dlist_add_desc(list, (uintptr_t)first + i * PAGE_STRIDE, 4096, 0, NULL,
                                          0));
    return list;
}

/* Pages that do not touch, in lists of `batch`. */
static uint64_t time_registering(const struct side *side, uint64_t count, uint64_t batch)
{
    char *pages = map_pages(count);
    nixl_capi_reg_dlist_t *lists = calloc(count / batch, sizeof(nixl_capi_reg_dlist_t));
    require(lists, "allocate");
    for (uint64_t i = 0; i < count / batch; i++)
        lists[i] = list_pages(pages + i * batch * PAGE_STRIDE, batch);
    uint64_t before = tow_now();
    for (uint64_t i = 0; i < count / batch; i++)
        MUST(nixl_capi_register_mem(side->agent, lists[i], NULL));
    uint64_t ns = tow_now() - before;
    for (uint64_t i = count / batch; i--;) {
        MUST(nixl_capi_deregister_mem(side->agent, lists[i], NULL));
        MUST(nixl_capi_destroy_reg_dlist(lists[i]));
    }
    free(lists);
    munmap(pages, count * PAGE_STRIDE);
    return ns;
}

/* Each buffer is a mapping of its own, since inaccessible pages lie between them. With a file, the
 * buffers map its successive parts. */
static char *map_buffers(uint64_t count, int fd)
{
    char *area = mmap(NULL, count * 2 * BUFFER, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(area != MAP_FAILED && (fd < 0 || ftruncate(fd, (off_t)(count * BUFFER)) == 0), "map");
    for (uint64_t i = 0; i < count; i++) {
        int flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
        char *buffer = mmap(area + 2 * i * BUFFER, BUFFER, PROT_READ | PROT_WRITE, flags, fd,
                            fd < 0 ? 0 : (off_t)(i * BUFFER));
        require(buffer != MAP_FAILED, "map");
        buffer[0] = 1;
    }
    return area;
}

/* The mean time to register one buffer, or to deregister it, among about `mappings` mappings. */
static uint64_t time_among_mappings(const struct side *side, const char *kind, uint64_t mappings)
{
    uint64_t count = mappings / 2, ns = 0;
    int fd = strstr(kind, "shared") ? memfd_create("buffers", 0) : -1;
    char *area = map_buffers(count, fd);
    for (uint64_t i = 0; i < CALLS; i++) {
        nixl_capi_reg_dlist_t list;
        MUST(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_DRAM, &list));
        uint64_t buffer = (uintptr_t)area + i * count / CALLS * 2 * BUFFER;
        MUST(nixl_capi_reg_dlist_add_desc(list, buffer, BUFFER, 0, NULL, 0));
        uint64_t before = tow_now();
        MUST(nixl_capi_register_mem(side->agent, list, NULL));
        uint64_t between = tow_now();
        MUST(nixl_capi_deregister_mem(side->agent, list, NULL));
        ns += strstr(kind, "deregister") ? tow_now() - between : between - before;
        MUST(nixl_capi_destroy_reg_dlist(list));
    }
    munmap(area, count * 2 * BUFFER);
    if (fd >= 0)
        close(fd);
    return ns / CALLS;
}

/* Another agent's metadata, of `count` pages that do not touch: its size, or the time to load it.
 */
static uint64_t measure_metadata(const struct side *side, const char *kind, uint64_t count)
{
    char *pages = map_pages(count), *name;
    void *metadata;
    size_t size;
    nixl_capi_agent_t owner = make_agent("owner", side->options);
    nixl_capi_reg_dlist_t list = list_pages(pages, count);
    MUST(nixl_capi_register_mem(owner, list, NULL));
    MUST(nixl_capi_get_local_md(owner, &metadata, &size));
    uint64_t before = tow_now();
    MUST(nixl_capi_load_remote_md(side->agent, metadata, size, &name));
    uint64_t ns = tow_now() - before;
    MUST(nixl_capi_invalidate_remote_md(side->agent, name));
    MUST(nixl_capi_deregister_mem(owner, list, NULL));
    MUST(nixl_capi_destroy_reg_dlist(list));
    MUST(nixl_capi_destroy_agent(owner));
    free(name);
    free(metadata);
    munmap(pages, count * PAGE_STRIDE);
    return strstr(kind, "size") ? size : ns;
}

static uint64_t time_creating(const struct side *side)
{
    uint64_t before = tow_now();
    nixl_capi_agent_t agent = make_agent("another", side->options);
    uint64_t ns = tow_now() - before;
    MUST(nixl_capi_destroy_agent(agent));
    return ns;
}

uint64_t time_calls(const struct side *side, const char *kind, uint64_t count, uint64_t seed)
{
    if (strstr(kind, "prepare"))
        return time_preparing(side, kind, count, seed);
    if (strcmp(kind, "make") == 0)
        return time_making(side, count, seed);
    if (strstr(kind, "metadata"))
        return measure_metadata(side, kind, count);
    if (strstr(kind, "among"))
        return time_among_mappings(side, kind, count);
    if (strstr(kind, "register"))
        return time_registering(side, count, strstr(kind, "each") ? 1 : count);
    require(strcmp(kind, "create") == 0, "do such work");
    return time_creating(side);
}
