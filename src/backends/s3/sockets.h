/* The sockets that libcurl opens for one connection. The connection holds a descriptor's number
 * even while it has no socket, so that it can reconnect when the process has run short. */
#ifndef TOW_BACKENDS_S3_SOCKETS_H
#define TOW_BACKENDS_S3_SOCKETS_H

#include "net/libcurl.h"

#include <stdbool.h>
#include <stdint.h>

struct tow_s3_sockets {
    int any_fd;      /* the connection's, of which the placeholder is a duplicate */
    int placeholder; /* or -1 */
    bool ran_short;  /* a socket could not be had for lack of descriptors */

    /* libcurl may try two addresses at once. A free place has -1. */
    struct {
        int fd;
        uint64_t acknowledged;
    } open[2];
};

/* Takes a placeholder, unless it would be one of the application's descriptors, or the connection
 * is not `needed` and descriptors are scarce. `sockets` must be released in any case. */
tow_status tow_s3_sockets_init(struct tow_s3_sockets *sockets, int any_fd, bool needed);
void tow_s3_sockets_release(struct tow_s3_sockets *sockets);

/* Has libcurl open and close its sockets through `sockets`. */
void tow_s3_sockets_attach(struct tow_s3_sockets *sockets, CURL *easy);

/* Whether the server's host has acknowledged any bytes since the last call. */
bool tow_s3_sockets_drained(struct tow_s3_sockets *sockets);

/* Whether a lack of descriptors explains libcurl's failure. */
bool tow_s3_sockets_lacked(struct tow_s3_sockets *sockets, CURLcode code);

/* The error for such a lack. */
tow_status tow_s3_fail_short(void);

#endif
