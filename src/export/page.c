#include "export/page.h"

#include "base/error.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void tow_page_family(struct tow_page *page, const char *name, const char *type, const char *help)
{
    tow_put_format(&page->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_series(struct tow_page *page, const struct tow_subject *subject, const char *name,
                       const char *suffix, const char *more)
{
    tow_put_format(&page->text, "%s%s{%.*s%s", name, suffix, (int)subject->labels.size,
                   (const char *)subject->labels.data, more);
}

void tow_page_sample(struct tow_page *page, const struct tow_subject *subject, const char *name,
                     const char *more, uint64_t value)
{
    put_series(page, subject, name, "", more);
    tow_put_format(&page->text, "} %lu\n", value);
}

/* Exact, and with a point whatever the locale. `unit_ns` is a power of ten. */
static void put_time(struct tow_writer *text, uint64_t ns, uint64_t unit_ns)
{
    tow_put_format(text, "%lu%s", ns / unit_ns, ns % unit_ns ? "." : "");
    for (; ns %= unit_ns; unit_ns /= 10)
        tow_put_u8(text, (uint8_t)('0' + ns / (unit_ns / 10)));
}

void tow_page_histogram(struct tow_page *page, const struct tow_subject *subject, const char *name,
                        const char *more, const tow_histogram *histogram, uint64_t unit_ns)
{
    const tow_metrics *metrics = subject->metrics;
    uint64_t count = 0;
    for (size_t i = 0; i <= metrics->bound_count; i++) {
        count += histogram->counts[i];
        put_series(page, subject, name, "_bucket", more);
        tow_put_format(&page->text, ",le=\"%s", i < metrics->bound_count ? "" : "+Inf");
        if (i < metrics->bound_count)
            put_time(&page->text, metrics->bounds_ns[i], unit_ns);
        tow_put_format(&page->text, "\"} %lu\n", count);
    }
    put_series(page, subject, name, "_sum", more);
    tow_put_format(&page->text, "} ");
    put_time(&page->text, histogram->sum_ns, unit_ns);
    tow_put_u8(&page->text, '\n');
    put_series(page, subject, name, "_count", more);
    tow_put_format(&page->text, "} %lu\n", count);
}

/* Agents may share a name, but series may not. */
static void make_labels(struct tow_page *page, size_t index, const char *host)
{
    struct tow_writer *labels = &page->subjects[index].labels;
    tow_put_format(labels, "agent_name=");
    tow_put_quoted(labels, tow_agent_name(page->subjects[index].agent));
    tow_put_format(labels, ",hostname=");
    tow_put_quoted(labels, host);
    size_t twins = 0;
    for (size_t i = 0; !labels->failed && i < index; i++) {
        const struct tow_writer *other = &page->subjects[i].labels;
        twins +=
            other->size >= labels->size && memcmp(other->data, labels->data, labels->size) == 0;
    }
    if (twins)
        tow_put_format(labels, ",agent_instance=\"%zu\"", twins);
}

tow_status tow_page_write(struct tow_page *page)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < page->count; i++) {
        struct tow_subject *subject = &page->subjects[i];
        make_labels(page, i, host);
        status = subject->labels.failed ? tow_fail_memory()
                                        : tow_metrics_take(subject->agent, &subject->metrics);
    }
    if (status == TOW_OK) {
        tow_page_write_native(page);
        tow_page_write_nixl(page);
    }
    for (size_t i = 0; i < page->count; i++) {
        tow_metrics_free(page->subjects[i].metrics);
        free(page->subjects[i].labels.data);
    }
    return status == TOW_OK && page->text.failed ? tow_fail_memory() : status;
}

tow_status tow_metrics_text(tow_agent *agent, tow_bytes *text)
{
    if (!agent || !text)
        return tow_fail_null();
    struct tow_page page = {.subjects = &(struct tow_subject){agent}, .count = 1};
    tow_status status = tow_page_write(&page);
    if (status == TOW_OK)
        *text = (tow_bytes){page.text.data, page.text.size};
    else
        free(page.text.data);
    return status;
}
