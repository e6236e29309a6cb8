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
                        const char *more, const tow_histogram *histogram,
                        const struct tow_scale *scale)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= scale->bound_count; i++) {
        count += histogram->counts[i];
        put_series(page, subject, name, "_bucket", more);
        tow_put_format(&page->text, ",le=\"%s", i < scale->bound_count ? "" : "+Inf");
        if (i < scale->bound_count)
            put_time(&page->text, scale->bounds_ns[i], scale->unit_ns);
        tow_put_format(&page->text, "\"} %lu\n", count);
    }
    put_series(page, subject, name, "_sum", more);
    tow_put_format(&page->text, "} ");
    put_time(&page->text, histogram->sum_ns, scale->unit_ns);
    tow_put_u8(&page->text, '\n');
    put_series(page, subject, name, "_count", more);
    tow_put_format(&page->text, "} %lu\n", count);
}

struct tow_subject *tow_page_add(struct tow_page *page)
{
    if (!tow_grow(&page->subjects, &page->capacity, page->count + 1, sizeof(*page->subjects)))
        return NULL;
    return memset(&page->subjects[page->count++], 0, sizeof(*page->subjects));
}

/* Agents may share a name, but series may not. */
static void make_labels(struct tow_page *page, struct tow_subject *subject, const char *name)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    struct tow_writer *labels = &subject->labels;
    tow_put_format(labels, "agent_name=");
    tow_put_quoted(labels, name);
    tow_put_format(labels, ",hostname=");
    tow_put_quoted(labels, host);
    size_t twins = 0;
    for (const struct tow_subject *other = page->subjects; !labels->failed && other < subject;
         other++)
        twins += other->labels.size >= labels->size &&
                 memcmp(other->labels.data, labels->data, labels->size) == 0;
    if (twins)
        tow_put_format(labels, ",agent_instance=\"%zu\"", twins);
}

tow_status tow_page_add_agent(struct tow_page *page, tow_agent *agent, uint32_t events)
{
    struct tow_subject *subject = tow_page_add(page);
    if (subject)
        make_labels(page, subject, tow_agent_name(agent));
    if (!subject || subject->labels.failed)
        return tow_fail_memory();
    subject->free_metrics = tow_metrics_free;
    tow_status status = tow_metrics_take(agent, &subject->metrics);
    if (status == TOW_OK)
        tow_nixl_view_fill(&subject->nixl, subject->metrics, events);
    return status;
}

tow_status tow_page_finish(struct tow_page *page, tow_status status, struct tow_writer *text)
{
    if (status == TOW_OK) {
        tow_page_write_native(page);
        tow_page_write_nixl(page);
        status = page->text.failed ? tow_fail_memory() : TOW_OK;
    }
    for (size_t i = 0; i < page->count; i++) {
        struct tow_subject *subject = &page->subjects[i];
        if (subject->metrics)
            subject->free_metrics(subject->metrics);
        free(subject->labels.data);
    }
    free(page->subjects);
    if (status == TOW_OK)
        *text = page->text;
    else
        free(page->text.data);
    return status;
}

tow_status tow_metrics_text(tow_agent *agent, tow_bytes *text)
{
    if (!agent || !text)
        return tow_fail_null();
    struct tow_page page = {0};
    struct tow_writer written = {0};
    tow_status status = tow_page_finish(&page, tow_page_add_agent(&page, agent, 0), &written);
    if (status == TOW_OK)
        *text = (tow_bytes){written.data, written.size};
    return status;
}
