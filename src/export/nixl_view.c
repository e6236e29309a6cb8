#include "export/nixl_view.h"

#include "base/error.h"
#include "base/log.h"
#include "base/parse.h"

#include <fnmatch.h>

#define BIT(name) (1u << -TOW_ERR_##name)

/* The errors list the statuses that the NIXL front ends report under each name. */
static const struct {
    const char *name;
    uint32_t statuses;
} known[TOW_EVENT_COUNT] = {
    {"agent_tx_bytes"},
    {"agent_rx_bytes"},
    {"agent_tx_requests_num"},
    {"agent_rx_requests_num"},
    {"agent_memory_registered"},
    {"agent_memory_deregistered"},
    {"agent_xfer_time"},
    {"agent_xfer_post_time"},
    {"agent_err_not_posted", BIT(NOT_POSTED)},
    {"agent_err_invalid_param", BIT(INVALID) | BIT(MISMATCH)},
    {"agent_err_backend"},
    {"agent_err_not_found", BIT(NOT_FOUND) | BIT(NOT_REGISTERED) | BIT(NO_ROUTE) | BIT(CLOSED)},
    {"agent_err_mismatch", BIT(BAD_DATA)},
    {"agent_err_not_allowed", BIT(DENIED)},
    {"agent_err_repost_active", BIT(ACTIVE)},
    {"agent_err_unknown"},
    {"agent_err_not_supported", BIT(UNSUPPORTED)},
    {"agent_err_remote_disconnect", BIT(PEER_LOST) | BIT(TIMEOUT) | BIT(FENCED)},
    {"agent_err_canceled", BIT(CANCELED)},
    {"agent_err_no_telemetry"},
    {"agent_telemetry_events_dropped"},
};

enum {
    BACKEND_ERROR = TOW_EVENT_FIRST_ERROR + 2 /* takes the statuses that no other error lists */
};

const char *tow_event_name(enum tow_event event)
{
    return known[event].name;
}

tow_status tow_setting_events(const char *text, void *field)
{
    uint32_t *events = field;
    size_t size = strlen(text) + 1;
    char *pattern = malloc(size);
    if (!pattern)
        return tow_fail_memory();
    while (tow_parse_item(&text, pattern, size) == TOW_OK) {
        uint32_t matches = 0;
        for (unsigned i = 0; i < TOW_EVENT_COUNT; i++)
            matches |= (uint32_t)(fnmatch(pattern, known[i].name, 0) == 0) << i;
        if (!matches)
            tow_log(TOW_LOG_WARN, "none of NIXL's metrics matches \"%s\"", pattern);
        *events |= matches;
    }
    free(pattern);
    return TOW_OK;
}

static void add_histogram(tow_histogram *to, const tow_histogram *from)
{
    to->sum_ns += from->sum_ns;
    for (size_t i = 0; i < TOW_COUNT(to->counts); i++)
        to->counts[i] += from->counts[i];
}

static void add_routes(struct tow_nixl_view *view, const tow_metrics *metrics)
{
    uint64_t last_end[2] = {0};
    for (size_t i = 0; i < 2 * metrics->route_count; i++) {
        const tow_traffic *traffic = &metrics->routes[i / 2].traffic[i % 2];
        bool written = i % 2 == TOW_WRITE;
        enum tow_event bytes = written ? TOW_EVENT_TX_BYTES : TOW_EVENT_RX_BYTES;
        view->totals[bytes] += traffic->bytes;
        view->totals[written ? TOW_EVENT_TX_REQUESTS : TOW_EVENT_RX_REQUESTS] += traffic->done;
        add_histogram(&view->transfer, &traffic->transfer);
        add_histogram(&view->post, &traffic->post);
        if (traffic->last_end_ns > tow_max(last_end[0], last_end[1])) {
            view->lasts[TOW_EVENT_TRANSFER_TIME] =
                (traffic->transfer.last_ns + TOW_US - 1) / TOW_US;
            view->lasts[TOW_EVENT_POST_TIME] = (traffic->post.last_ns + TOW_US - 1) / TOW_US;
        }
        if (traffic->last_end_ns > last_end[written]) {
            last_end[written] = traffic->last_end_ns;
            view->lasts[bytes] = traffic->last_bytes;
        }
    }
    view->totals[TOW_EVENT_TRANSFER_TIME] = view->transfer.sum_ns / TOW_US;
    view->totals[TOW_EVENT_POST_TIME] = view->post.sum_ns / TOW_US;
}

static unsigned event_of_error(unsigned negated_status)
{
    for (unsigned i = TOW_EVENT_FIRST_ERROR; i < TOW_EVENT_DROPPED; i++) {
        if (known[i].statuses >> negated_status & 1)
            return i;
    }
    return BACKEND_ERROR;
}

/* NIXL's endpoint shows every event in a file, so those that were not chosen must read as zero. */
static void clear_unchosen(struct tow_nixl_view *view)
{
    for (unsigned i = 0; i < TOW_EVENT_COUNT; i++) {
        if (!(view->events >> i & 1))
            view->totals[i] = view->lasts[i] = 0;
    }
    if (!(view->events >> TOW_EVENT_TRANSFER_TIME & 1))
        view->transfer = (tow_histogram){0};
    if (!(view->events >> TOW_EVENT_POST_TIME & 1))
        view->post = (tow_histogram){0};
}

void tow_nixl_view_fill(struct tow_nixl_view *view, const tow_metrics *metrics, uint32_t events)
{
    *view = (struct tow_nixl_view){
        .events = events,
        .totals = {[TOW_EVENT_REGISTERED] = metrics->registered_bytes,
                   [TOW_EVENT_DEREGISTERED] = metrics->deregistered_bytes},
        .lasts = {[TOW_EVENT_REGISTERED] = metrics->last_registered_bytes,
                  [TOW_EVENT_DEREGISTERED] = metrics->last_deregistered_bytes},
        .bound_count = metrics->bound_count};
    memcpy(view->bounds_ns, metrics->bounds_ns, sizeof(view->bounds_ns));
    add_routes(view, metrics);
    for (unsigned i = 0; i < TOW_STATUS_COUNT; i++)
        view->totals[event_of_error(i)] += metrics->errors[i];
    clear_unchosen(view);
}
