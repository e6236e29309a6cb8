/* A petition is one short, blocking job for a credential: an HTTP request or a command. */
#pragma once

#include "base/codec.h"
#include "base/error.h"

enum {
    TOW_PETITION_BYTES = 1 << 20, /* the most in a reply, a command's output or a token */
    TOW_PETITION_LOOK_MS = 10     /* between a petition's looks at `stopping` */
};

#define tow_petition_fail_stopped() tow_fail(TOW_ERR_CANCELED, "the agent is closing")

/* What the petitions of one wallet share. */
struct tow_petitioner {
    const char *ca_bundle, *proxy; /* each may be NULL */
    uint64_t timeout_ns;           /* the agent's. A petition fails sooner, so its cause is told */
    atomic_bool stopping;          /* petitions then give TOW_ERR_CANCELED */
};

struct tow_petition {
    const char *method, *url;
    const char *headers; /* a "name:value" line for each; may be NULL */
    const char *body;    /* may be NULL */
    bool nearby;         /* the server belongs to this host, so the proxy is not used */
    uint64_t timeout_ns; /* if this is not 0, it may shorten the wait */
    uint64_t connect_ns; /* likewise, for the wait until the server is `reached` */

    /* The results. The caller frees `reply.data`, even after a failure. */
    unsigned status;
    struct tow_writer reply; /* with a zero after it */
    bool reached;            /* a server has accepted the connection */
};

/* Makes the request once. Any reply is a success. A failure names the URL's origin alone. */
tow_status tow_petition_ask(const struct tow_petitioner *petitioner, struct tow_petition *petition);

/* Fails a petition whose reply is a refusal: with TOW_ERR_IO if asking again may help, and
 * otherwise with TOW_ERR_DENIED. `reason` is the server's, and may be empty. */
tow_status tow_petition_fail_refused(const struct tow_petition *petition, const char *reason);

/* Runs a command of /bin/sh, and gives what it prints. It fails unless the command exits with 0. A
 * failure quotes neither the command nor what it printed, since both may hold secrets. */
tow_status tow_petition_run(const struct tow_petitioner *petitioner, const char *command,
                            struct tow_writer *output);

/* Reads a token from a file, without the blanks round it. The caller frees `token->data`. */
tow_status tow_petition_read_token(const char *path, struct tow_writer *token);
