/* Shared libraries that are loaded when first needed, and never unloaded. */
#pragma once

#include "base/error.h"

#include <pthread.h>

/* A function to look up. */
struct tow_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
    bool optional; /* if the library lacks it, the pointer is NULL */
};

struct tow_library {
    const char *variable; /* an environment variable that may give its path, or NULL */
    const char *files[4]; /* tried in order; the first also names the library in errors */
    const struct tow_symbol *symbols;
    size_t symbol_count;
    void *table; /* the struct of function pointers to fill in */

    /* Optional. Runs once the table is filled in, and may still refuse the library. */
    tow_status (*start)(void);

    /* Optional. Takes the place of `variable` and `files` for a library that is harder to find. It
     * opens candidates itself, and passes each to tow_library_bind(). */
    tow_status (*search)(const struct tow_library *library);

    /* Optional. Each symbol is looked up with this before its name first, for a renamed copy. */
    const char *prefix;

    /* These start zeroed, and belong to tow_library_load(). */
    pthread_mutex_t lock;
    atomic_bool tried;
    struct tow_fault fault;
};

/* Loads the library, unless that has been tried: every call gives the first call's result. A
 * library that is missing gives TOW_ERR_UNSUPPORTED. */
tow_status tow_library_load(struct tow_library *library);

/* For search(). Fills in the table from what dlopen() has returned, and calls start(). */
tow_status tow_library_bind(const struct tow_library *library, void *handle);

/* Calls `call` with assignments such as "A=b" added to the environment, except for variables that
 * the user has set. This is for a library that reads its settings only from there, as it starts. If
 * `call` is NULL, they stay. */
tow_status tow_with_variables(const char *const *assignments, size_t count,
                              tow_status (*call)(void *arg), void *arg);
