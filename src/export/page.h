/* A page of metrics in Prometheus's text format, for one or more agents. */
#ifndef TOW_EXPORT_PAGE_H
#define TOW_EXPORT_PAGE_H

#include "base/codec.h"
#include "towline/metrics.h"

struct tow_subject {
    tow_agent *agent;
    const char *nixl_names; /* patterns of those to offer; may be NULL */

    /* The page's own. */
    tow_metrics *metrics;
    struct tow_writer labels;
};

struct tow_page {
    struct tow_writer text;
    struct tow_subject *subjects;
    size_t count;
};

/* Appends to `text`, which the caller frees. */
tow_status tow_page_write(struct tow_page *page);

/* For the writers of families. `more` is "", or labels that each start with a comma. */
void tow_page_family(struct tow_page *page, const char *name, const char *type, const char *help);
void tow_page_sample(struct tow_page *page, const struct tow_subject *subject, const char *name,
                     const char *more, uint64_t value);
void tow_page_histogram(struct tow_page *page, const struct tow_subject *subject, const char *name,
                        const char *more, const tow_histogram *histogram, uint64_t unit_ns);

void tow_page_write_native(struct tow_page *page);
void tow_page_write_nixl(struct tow_page *page);

#endif
