/* Turns list.h into the tables that spi/transport.h declares. */
#include "spi/transport.h"

#define BACKEND(name) extern const struct tow_backend tow_##name##_backend;
#include "backends/list.h"
#undef BACKEND

#define BACKEND(name) &tow_##name##_backend,
static const struct tow_backend *const listed[] = {
#include "backends/list.h"
};

const struct tow_backend *tow_backends[TOW_BACKENDS_MAX];
size_t tow_backends_end;
const struct tow_route *tow_routes[TOW_ROUTES_MAX + 1];
static const struct tow_backend *misfit;

static bool add_route(const struct tow_route *route, size_t count)
{
    if (count == TOW_ROUTES_MAX)
        return false;
    for (; count && tow_routes[count - 1]->rank > route->rank; count--)
        tow_routes[count] = tow_routes[count - 1];
    tow_routes[count] = route;
    return true;
}

__attribute__((constructor(101))) static void fill_tables(void)
{
    for (size_t i = 0, routes = 0; !misfit && i < TOW_COUNT(listed); i++) {
        const struct tow_backend *backend = listed[i];
        bool fits = backend->id < TOW_BACKENDS_MAX && !tow_backends[backend->id];
        for (size_t j = 0; fits && j < TOW_COUNT(backend->routes) && backend->routes[j]; j++)
            fits = add_route(backend->routes[j], routes++);
        misfit = fits ? NULL : backend;
        if (fits) {
            tow_backends[backend->id] = backend;
            tow_backends_end = tow_max(tow_backends_end, backend->id + 1u);
        }
    }
}

tow_status tow_backends_check(void)
{
    if (!misfit)
        return TOW_OK;
    return tow_fail(TOW_ERR_LIMIT, "backend %s needs a free id below %d, and room among %d routes",
                    misfit->name, TOW_BACKENDS_MAX, TOW_ROUTES_MAX);
}

static bool takes_name(const struct tow_storage_ops *storage, void *instance, const char *name)
{
    return strncmp(name, storage->prefix, strlen(storage->prefix)) == 0 &&
           (!storage->takes_prefix || storage->takes_prefix(instance));
}

const struct tow_backend *tow_keeper_of(void *_Atomic *instances, tow_memory type, const char *name)
{
    const struct tow_backend *keeper = NULL;
    for (size_t i = 0; i < TOW_COUNT(listed); i++) {
        const struct tow_storage_ops *storage = &listed[i]->storage;
        if ((storage->types >> type & 1) &&
            (storage->prefix ? takes_name(storage, instances[listed[i]->id], name) : !keeper))
            keeper = listed[i];
    }
    return keeper;
}
