/* The connection to a TCPStore. Only the clerk's thread uses it, and each call blocks that thread.
 *
 * A failure names the store and closes the connection. TOW_ERR_CANCELED means that the clerk is
 * stopping, and TOW_ERR_IO that the store could not serve, which may pass. */
#pragma once

#include "exchange/clerk.h"
#include "exchange/resolver.h"

struct tow_line {
    struct tow_clerk *clerk;
    int fd;          /* -1 while there is no connection */
    uint64_t end_by; /* TOW_NEVER until the farewell; then calls ignore `stopping` and end by it */
    struct tow_resolver *resolver;
    struct tow_addresses addresses;
    size_t tried; /* how many of `addresses` have been dialled */
};

void tow_line_init(struct tow_line *line, struct tow_clerk *clerk);
void tow_line_free(struct tow_line *line);

/* Connects to the first of the store's addresses that accepts. After a timeout, the next call goes
 * on with the next address. */
tow_status tow_line_dial(struct tow_line *line);

/* Each moves all of `size`, and fails if one MiB takes longer than the timeout of an operation. */
tow_status tow_line_send(struct tow_line *line, const void *bytes, size_t size);
tow_status tow_line_receive(struct tow_line *line, void *bytes, size_t size);

/* Closes the connection, puts the store's name before the last error and returns `status`. */
tow_status tow_line_fail(struct tow_line *line, tow_status status);

/* Returns at `deadline`, or earlier if the clerk is woken or the store hangs up. */
void tow_line_sleep(struct tow_line *line, uint64_t deadline);
