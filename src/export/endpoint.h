/* Answers GET /metrics over HTTP, one request for each connection. */
#pragma once

#include "base/codec.h"
#include "base/loop.h"
#include "net/net.h"

struct tow_scrape_endpoint;

/* Writes the page, which the endpoint frees. */
typedef tow_status (*tow_page_writer)(void *arg, tow_bytes *page);

/* The loop has one worker. Returns NULL if memory is short. */
struct tow_scrape_endpoint *tow_scrape_create(struct tow_loop *loop, tow_page_writer write,
                                              void *arg);

/* Takes over 1 to TOW_ADDRESSES_MAX listening sockets, and starts to answer. Call it once. */
void tow_scrape_serve(struct tow_scrape_endpoint *endpoint, const int *listeners, size_t count);

/* 0 until it serves. */
uint16_t tow_scrape_port(const struct tow_scrape_endpoint *endpoint);

/* The loop must have stopped. Takes NULL too. */
void tow_scrape_destroy(struct tow_scrape_endpoint *endpoint);
