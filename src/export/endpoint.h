/* Answers GET /metrics over HTTP, one request for each connection, on a thread of its own. */
#ifndef TOW_EXPORT_ENDPOINT_H
#define TOW_EXPORT_ENDPOINT_H

#include "base/codec.h"
#include "base/net.h"

struct tow_scrape_endpoint;

/* `write` appends the page. */
tow_status tow_scrape_open(struct tow_addresses *addresses,
                           tow_status (*write)(void *arg, struct tow_writer *page), void *arg,
                           struct tow_scrape_endpoint **endpoint);
uint16_t tow_scrape_port(const struct tow_scrape_endpoint *endpoint);

/* Waits for a call of `write` that is under way. */
void tow_scrape_close(struct tow_scrape_endpoint *endpoint);

#endif
