/* The sockets that libcurl opens for one connection. The connection holds a descriptor's number
 * even while it has no socket, so that it can reconnect when the process has run short. */
#pragma once

#include "net/libcurl.h"

#include <stdbool.h>
#include <stdint.h>

struct tow_http_sockets {
    int any_fd;      /* any descriptor of the connection, which `placeholder` duplicates */
    int placeholder; /* holds the number while there is no socket; otherwise -1 */
    bool ran_short;  /* a socket could not be had for lack of descriptors */

    /* libcurl may try two addresses at once. An unused entry has -1. */
    struct {
        int fd;
        uint64_t acknowledged;
    } open[2];
};

/* Takes a placeholder. False if its number is one that is left to the application, or if the
 * connection is not `needed` and descriptors are scarce. Release `sockets` in either case. */
bool tow_http_sockets_init(struct tow_http_sockets *sockets, int any_fd, bool needed);

/* Closes the placeholder. Call it after libcurl has closed the sockets. */
void tow_http_sockets_release(struct tow_http_sockets *sockets);

/* Has libcurl open and close its sockets through `sockets`. */
void tow_http_sockets_attach(struct tow_http_sockets *sockets, CURL *easy);

/* Whether the server's host has acknowledged any bytes since the last call. */
bool tow_http_sockets_drained(struct tow_http_sockets *sockets);

/* Whether a lack of descriptors explains libcurl's failure. */
bool tow_http_sockets_lacked(struct tow_http_sockets *sockets, CURLcode code);
