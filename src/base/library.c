#include "base/library.h"

#include <dlfcn.h>
#include <unistd.h>

static void *open_library(const struct tow_library *library)
{
    const char *path = library->variable ? secure_getenv(library->variable) : NULL;
    bool given = path && *path;
    for (size_t i = 0; i < (given ? 1 : TOW_COUNT(library->files)) && library->files[i]; i++) {
        void *handle = dlopen(given ? path : library->files[i], RTLD_NOW | RTLD_LOCAL);
        if (handle)
            return handle;
        if (i == 0)
            tow_set_error("cannot load %s", dlerror());
    }
    return NULL;
}

static void *look_up(const struct tow_library *library, void *handle, const char *name)
{
    char renamed[128];
    void *address = NULL;
    if (library->prefix) {
        snprintf(renamed, sizeof(renamed), "%s%s", library->prefix, name);
        address = dlsym(handle, renamed);
    }
    return address ? address : dlsym(handle, name);
}

tow_status tow_library_bind(const struct tow_library *library, void *handle)
{
    for (size_t i = 0; i < library->symbol_count; i++) {
        const struct tow_symbol *symbol = &library->symbols[i];
        void *address = look_up(library, handle, symbol->name);
        if (!address && !symbol->optional)
            return tow_fail(TOW_ERR_UNSUPPORTED, "this %s lacks %s", library->files[0],
                            symbol->name);
        memcpy((char *)library->table + symbol->offset, &address, sizeof(address));
    }
    return library->start ? library->start() : TOW_OK;
}

static tow_status load(const struct tow_library *library)
{
    if (library->search)
        return library->search(library);
    void *handle = open_library(library);
    return handle ? tow_library_bind(library, handle) : TOW_ERR_UNSUPPORTED;
}

tow_status tow_library_load(struct tow_library *library)
{
    if (!library->tried) {
        pthread_mutex_lock(&library->lock);
        if (!library->tried)
            tow_fault_keep(&library->fault, load(library));
        library->tried = true;
        pthread_mutex_unlock(&library->lock);
    }
    return tow_fault_raise(&library->fault);
}

static char *name_of(const char *assignment, char *name, size_t size)
{
    snprintf(name, size, "%.*s", (int)strcspn(assignment, "="), assignment);
    return name;
}

/* Unlike setenv(), swapping in a whole environment is safe beside another thread's getenv(), as
 * long as the copy is never freed. */
static tow_status call_with(const char *const *assignments, size_t extra,
                            tow_status (*call)(void *arg), void *arg)
{
    static char **copy;
    char **original = environ, name[64];
    size_t count = 0, added = 0;
    while (original && original[count])
        count++;
    char **fresh = calloc(count + extra + 2, sizeof(*fresh));
    if (!fresh)
        return tow_fail_memory();
    for (size_t i = 0; i < count; i++)
        fresh[i] = original[i];
    for (size_t i = 0; i < extra; i++) {
        if (!getenv(name_of(assignments[i], name, sizeof(name))))
            fresh[count + added++] = (char *)assignments[i];
    }
    fresh[count + added + 1] = (char *)copy; /* keeps earlier copies reachable */
    environ = copy = fresh;
    if (!call)
        return TOW_OK;
    tow_status status = call(arg);
    bool untouched = environ == fresh;
    for (size_t i = 0; untouched && i < count; i++)
        untouched = fresh[i] == original[i];
    if (untouched)
        environ = original;
    for (size_t i = 0; !untouched && i < extra; i++) {
        if (getenv(name_of(assignments[i], name, sizeof(name))) == strchr(assignments[i], '=') + 1)
            unsetenv(name);
    }
    return status;
}

static pthread_mutex_t environment_lock = PTHREAD_MUTEX_INITIALIZER;

tow_status tow_with_variables(const char *const *assignments, size_t count,
                              tow_status (*call)(void *arg), void *arg)
{
    pthread_mutex_lock(&environment_lock);
    tow_status status = call_with(assignments, count, call, arg);
    pthread_mutex_unlock(&environment_lock);
    return status;
}
