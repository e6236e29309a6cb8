/* The families of NIXL's exporter. One event feeds several of them. */
#include "export/page.h"

static const struct family {
    enum tow_event event;
    const char *name, *type, *help;
} families[] = {
    {TOW_EVENT_TX_BYTES, "agent_tx_bytes_total", "counter", "Bytes written."},
    {TOW_EVENT_RX_BYTES, "agent_rx_bytes_total", "counter", "Bytes read."},
    {TOW_EVENT_TX_BYTES, "agent_tx_last_bytes", "gauge", "Bytes of the last WRITE."},
    {TOW_EVENT_RX_BYTES, "agent_rx_last_bytes", "gauge", "Bytes of the last READ."},
    {TOW_EVENT_TX_REQUESTS, "agent_tx_requests_num_total", "counter", "WRITEs done."},
    {TOW_EVENT_RX_REQUESTS, "agent_rx_requests_num_total", "counter", "READs done."},
    {TOW_EVENT_REGISTERED, "agent_memory_registered_total", "counter", "Bytes registered."},
    {TOW_EVENT_REGISTERED, "agent_memory_registered_last_bytes", "gauge",
     "Bytes of the last registration."},
    {TOW_EVENT_DEREGISTERED, "agent_memory_deregistered_total", "counter", "Bytes deregistered."},
    {TOW_EVENT_DEREGISTERED, "agent_memory_deregistered_last_bytes", "gauge",
     "Bytes of the last deregistration."},
    {TOW_EVENT_TRANSFER_TIME, "agent_xfer_time_total", "counter",
     "Microseconds from post to done."},
    {TOW_EVENT_TRANSFER_TIME, "agent_xfer_time", "gauge",
     "Microseconds that the last request took."},
    {TOW_EVENT_TRANSFER_TIME, "agent_xfer_time_us", "histogram", "Microseconds from post to done."},
    {TOW_EVENT_POST_TIME, "agent_xfer_post_time_total", "counter", "Microseconds in posts."},
    {TOW_EVENT_POST_TIME, "agent_xfer_post_time", "gauge", "Microseconds in the last post."},
    {TOW_EVENT_POST_TIME, "agent_xfer_post_time_us", "histogram", "Microseconds in a post."},
    {TOW_EVENT_DROPPED, "agent_telemetry_events_dropped_total", "counter",
     "Events that NIXL's queue had no room for. Towline queues none."},
};

static void write_sample(struct tow_page *page, const struct tow_subject *subject,
                         const struct family *family)
{
    const struct tow_nixl_view *view = &subject->nixl;
    if (strcmp(family->type, "counter") == 0)
        tow_page_sample(page, subject, family->name, "", view->totals[family->event]);
    else if (strcmp(family->type, "gauge") == 0)
        tow_page_sample(page, subject, family->name, "", view->lasts[family->event]);
    else
        tow_page_histogram(page, subject, family->name, "",
                           family->event == TOW_EVENT_POST_TIME ? &view->post : &view->transfer,
                           &(struct tow_scale){view->bounds_ns, view->bound_count, TOW_US});
}

static void write_family(struct tow_page *page, const struct family *family)
{
    for (size_t i = 0, written = 0; i < page->count; i++) {
        if (!(page->subjects[i].nixl.events >> family->event & 1))
            continue;
        if (!written++)
            tow_page_family(page, family->name, family->type, family->help);
        write_sample(page, &page->subjects[i], family);
    }
}

static void write_errors(struct tow_page *page, const struct tow_subject *subject, size_t *written)
{
    for (enum tow_event event = TOW_EVENT_FIRST_ERROR; event < TOW_EVENT_DROPPED; event++) {
        char more[64];
        if (!(subject->nixl.events >> event & 1))
            continue;
        if (!(*written)++)
            tow_page_family(page, "agent_errors_total", "counter", "Requests that failed.");
        snprintf(more, sizeof(more), ",status=\"%s\"",
                 tow_event_name(event) + strlen("agent_err_"));
        tow_page_sample(page, subject, "agent_errors_total", more, subject->nixl.totals[event]);
    }
}

void tow_page_write_nixl(struct tow_page *page)
{
    for (size_t i = 0; i < TOW_COUNT(families); i++)
        write_family(page, &families[i]);
    for (size_t i = 0, written = 0; i < page->count; i++)
        write_errors(page, &page->subjects[i], &written);
}
