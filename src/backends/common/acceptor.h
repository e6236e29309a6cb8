/* The target's half of the handshake: accepts connections, and passes on those that prove
 * themselves in time. */
#ifndef TOW_BACKENDS_COMMON_ACCEPTOR_H
#define TOW_BACKENDS_COMMON_ACCEPTOR_H

#include "backends/common/handshake.h"
#include "base/net.h"

/* Runs on a worker and takes over `fd`. */
typedef void (*tow_welcome)(void *arg, int fd, const struct tow_hello *hello);

/* Serves a listening socket to holders of `secret`, until the loop stops. Sets `*fd` to -1 once it
 * has taken it over. */
tow_status tow_acceptor_start(struct tow_host *host, const uint8_t *secret, int *fd, bool is_tcp,
                              tow_welcome welcome, void *arg);

#endif
