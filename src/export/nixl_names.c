/* The same counts under the names of NIXL's exporter, which knows no routes. There a WRITE is "tx"
 * and a READ "rx", and patterns choose among events, each of which feeds several families. */
#include "export/page.h"

#include "base/parse.h"
#include "base/util.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

struct view {
    uint64_t bytes[2], last_bytes[2], requests[2]; /* by direction */
    uint64_t registered, last_registered, deregistered, last_deregistered, none;
    uint64_t transfer_us, last_transfer_us, post_us, last_post_us;
    tow_histogram transfer, post;
};

#define AT(field) offsetof(struct view, field)

static const struct family {
    const char *event, *name, *type, *help;
    size_t offset;
} families[] = {
    {"agent_tx_bytes", "agent_tx_bytes_total", "counter", "Bytes written.", AT(bytes[TOW_WRITE])},
    {"agent_rx_bytes", "agent_rx_bytes_total", "counter", "Bytes read.", AT(bytes[TOW_READ])},
    {"agent_tx_bytes", "agent_tx_last_bytes", "gauge", "Bytes of the last WRITE.",
     AT(last_bytes[TOW_WRITE])},
    {"agent_rx_bytes", "agent_rx_last_bytes", "gauge", "Bytes of the last READ.",
     AT(last_bytes[TOW_READ])},
    {"agent_tx_requests_num", "agent_tx_requests_num_total", "counter", "WRITEs done.",
     AT(requests[TOW_WRITE])},
    {"agent_rx_requests_num", "agent_rx_requests_num_total", "counter", "READs done.",
     AT(requests[TOW_READ])},
    {"agent_memory_registered", "agent_memory_registered_total", "counter", "Bytes registered.",
     AT(registered)},
    {"agent_memory_registered", "agent_memory_registered_last_bytes", "gauge",
     "Bytes of the last registration.", AT(last_registered)},
    {"agent_memory_deregistered", "agent_memory_deregistered_total", "counter",
     "Bytes deregistered.", AT(deregistered)},
    {"agent_memory_deregistered", "agent_memory_deregistered_last_bytes", "gauge",
     "Bytes of the last deregistration.", AT(last_deregistered)},
    {"agent_xfer_time", "agent_xfer_time_total", "counter", "Microseconds from post to done.",
     AT(transfer_us)},
    {"agent_xfer_time", "agent_xfer_time", "gauge", "Microseconds that the last request took.",
     AT(last_transfer_us)},
    {"agent_xfer_time", "agent_xfer_time_us", "histogram", "Microseconds from post to done.",
     AT(transfer)},
    {"agent_xfer_post_time", "agent_xfer_post_time_total", "counter", "Microseconds in posts.",
     AT(post_us)},
    {"agent_xfer_post_time", "agent_xfer_post_time", "gauge", "Microseconds in the last post.",
     AT(last_post_us)},
    {"agent_xfer_post_time", "agent_xfer_post_time_us", "histogram", "Microseconds in a post.",
     AT(post)},
    {"agent_telemetry_events_dropped", "agent_telemetry_events_dropped_total", "counter",
     "Always 0, since nothing is queued.", AT(none)},
};

#define BIT(name) (1u << -TOW_ERR_##name)

/* As the NIXL front ends report each status. The last takes what is left. */
static const struct {
    const char *name;
    uint32_t statuses;
} errors[] = {
    {"not_posted", BIT(NOT_POSTED)},
    {"invalid_param", BIT(INVALID) | BIT(MISMATCH)},
    {"not_found", BIT(NOT_FOUND) | BIT(NOT_REGISTERED) | BIT(NO_ROUTE) | BIT(CLOSED)},
    {"mismatch", BIT(BAD_DATA)},
    {"not_allowed", BIT(DENIED)},
    {"repost_active", BIT(ACTIVE)},
    {"not_supported", BIT(UNSUPPORTED)},
    {"remote_disconnect", BIT(PEER_LOST) | BIT(TIMEOUT) | BIT(FENCED)},
    {"canceled", BIT(CANCELED)},
    {"unknown", 0},
    {"no_telemetry", 0},
    {"backend", UINT32_MAX},
};

static bool offers(const struct tow_subject *subject, const char *event)
{
    char pattern[256];
    for (const char *rest = subject->nixl_names;
         rest && tow_parse_item(&rest, pattern, sizeof(pattern)) == TOW_OK;) {
        if (fnmatch(pattern, event, 0) == 0)
            return true;
    }
    return false;
}

static void add_histogram(tow_histogram *to, const tow_histogram *from)
{
    to->sum_ns += from->sum_ns;
    for (size_t i = 0; i < TOW_COUNT(to->counts); i++)
        to->counts[i] += from->counts[i];
}

static struct view view_of(const tow_metrics *metrics)
{
    struct view view = {.registered = metrics->registered_bytes,
                        .last_registered = metrics->last_registered_bytes,
                        .deregistered = metrics->deregistered_bytes,
                        .last_deregistered = metrics->last_deregistered_bytes};
    uint64_t last[2] = {0};
    for (size_t i = 0; i < 2 * metrics->route_count; i++) {
        const tow_traffic *traffic = &metrics->routes[i / 2].traffic[i % 2];
        view.bytes[i % 2] += traffic->bytes;
        view.requests[i % 2] += traffic->done;
        add_histogram(&view.transfer, &traffic->transfer);
        add_histogram(&view.post, &traffic->post);
        if (traffic->last_end_ns > tow_max(last[0], last[1])) {
            view.last_transfer_us = (traffic->transfer.last_ns + TOW_US - 1) / TOW_US;
            view.last_post_us = (traffic->post.last_ns + TOW_US - 1) / TOW_US;
        }
        if (traffic->last_end_ns > last[i % 2]) {
            last[i % 2] = traffic->last_end_ns;
            view.last_bytes[i % 2] = traffic->last_bytes;
        }
    }
    view.transfer_us = view.transfer.sum_ns / TOW_US;
    view.post_us = view.post.sum_ns / TOW_US;
    return view;
}

static void write_family(struct tow_page *page, const struct family *family)
{
    for (size_t i = 0, written = 0; i < page->count; i++) {
        const struct tow_subject *subject = &page->subjects[i];
        if (!offers(subject, family->event))
            continue;
        if (!written++)
            tow_page_family(page, family->name, family->type, family->help);
        struct view view = view_of(subject->metrics);
        const void *field = (const char *)&view + family->offset;
        if (strcmp(family->type, "histogram") == 0)
            tow_page_histogram(page, subject, family->name, "", field, TOW_US);
        else
            tow_page_sample(page, subject, family->name, "", *(const uint64_t *)field);
    }
}

static void write_errors(struct tow_page *page, const struct tow_subject *subject, size_t *written)
{
    uint32_t left = UINT32_MAX;
    for (size_t i = 0; i < TOW_COUNT(errors); left &= ~errors[i++].statuses) {
        char text[64];
        uint64_t count = 0;
        snprintf(text, sizeof(text), "agent_err_%s", errors[i].name);
        if (!offers(subject, text))
            continue;
        if (!(*written)++)
            tow_page_family(page, "agent_errors_total", "counter", "Requests that failed.");
        for (size_t k = 0; k < TOW_STATUS_COUNT; k++)
            count += (errors[i].statuses & left) >> k & 1 ? subject->metrics->errors[k] : 0;
        snprintf(text, sizeof(text), ",status=\"%s\"", errors[i].name);
        tow_page_sample(page, subject, "agent_errors_total", text, count);
    }
}

void tow_page_write_nixl(struct tow_page *page)
{
    for (size_t i = 0; i < TOW_COUNT(families); i++)
        write_family(page, &families[i]);
    for (size_t i = 0, written = 0; i < page->count; i++)
        write_errors(page, &page->subjects[i], &written);
}
