/* Shared libraries that are loaded when first needed, and never unloaded. */
#ifndef TOW_BASE_LIBRARY_H
#define TOW_BASE_LIBRARY_H

#include "base/error.h"

#include <pthread.h>

struct tow_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
    bool optional;
};

struct tow_library {
    const char *variable; /* that may give its path; may be NULL */
    const char *files[4]; /* tried in order */
    const struct tow_symbol *symbols;
    size_t symbol_count;
    void *table;
    tow_status (*start)(void); /* optional */

    pthread_mutex_t lock;
    atomic_bool tried;
    struct tow_fault fault;
};

/* The first call's result is that of all. A library that is missing gives TOW_ERR_UNSUPPORTED. */
tow_status tow_library_load(struct tow_library *library);

#endif
