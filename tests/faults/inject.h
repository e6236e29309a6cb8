/* Makes the library's allocations and system calls fail, and counts what it holds. The linker
 * sends each call here first. A site is a call with the chain of callers that led to it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct fault {
    size_t site;
    unsigned occurrence; /* from 1 */
    bool lasting;        /* every later one fails too */
};

/* Sites are noted between these two. With NULL none fails. The second says whether one did. */
void inject_begin(const struct fault *fault);
bool inject_end(void);

size_t inject_site_count(void);
const char *inject_site_name(size_t site);
void inject_print_site(size_t site);
void inject_forget_sites(void);

struct holdings {
    int64_t allocations, mapped_pages, threads;
    int64_t large_allocations; /* of 256 KiB or more, which are counted here instead */
};

struct holdings inject_holdings(void);
