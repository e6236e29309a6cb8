/* One HTTP connection to an object store: libcurl's handles, and a way to wake their thread. */
#pragma once

#include "base/util.h"
#include "engines/objects/sockets.h"

/* What the connections of one agent to one store share. */
struct tow_http_client {
    const char *name;              /* of the store, for messages */
    const char *ca_bundle, *proxy; /* each may be NULL */
    uint64_t timeout_ns;
    _Atomic uint64_t moved_at;  /* when any call last made progress */
    _Atomic uint64_t closes_at; /* no call goes on after this */
};

/* Belongs to one thread. Other threads may only wake it. */
struct tow_http_connection {
    struct tow_http_client *client;
    _Atomic uint64_t moved_at; /* when the current step's calls last made progress, or 0 */
    int wake_fd;
    struct tow_http_sockets sockets;
    CURLM *multi;
    CURL *easy;
    char error[CURL_ERROR_SIZE];
};

/* Sends nothing. When descriptors run short, a connection that only adds speed is refused sooner
 * than a `needed` connection. */
tow_status tow_http_connection_init(struct tow_http_connection *connection,
                                    struct tow_http_client *client, bool needed);

/* Closes the connection's sockets and frees its handles. */
void tow_http_connection_destroy(struct tow_http_connection *connection);

/* Sleeps until the transfer under way, if any, can go on, or the connection is woken. It returns by
 * `until`, by the client's `closes_at` and within a second. False if libcurl has no memory. */
bool tow_http_connection_wait(struct tow_http_connection *connection, uint64_t until);

/* Sleeps likewise between transfers, without using libcurl. */
void tow_http_connection_nap(struct tow_http_connection *connection, uint64_t until);

/* Ends the connection's current or next sleep. */
void tow_http_connection_wake(struct tow_http_connection *connection);

/* Fails for lack of file descriptors. */
tow_status tow_http_fail_short(const struct tow_http_client *client);

/* Appends a header to `*list` for each "name:value" line of `lines`, which it destroys. An empty
 * value removes a header of libcurl's own. False if memory ran out. */
bool tow_http_list_headers(char *lines, struct curl_slist **list);

/* Fails a transfer to `origin` that libcurl gave up. TOW_ERR_DENIED is for a certificate. */
tow_status tow_http_fail_broken(const struct tow_http_connection *connection, CURLcode code,
                                const char *origin);
