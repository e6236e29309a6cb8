/* Runs a credentials provider of aws-c-auth on the calling thread, with libcurl for its requests.
 *
 * AWS's own network stack would bring a second TLS library, and threads on which a lack of memory
 * aborts the process. It also reaches STS only at port 443, and tells no cause of a failure. So
 * this file supplies the little of aws-c-io and aws-c-http's connections that the providers call.
 */
#pragma once

#include "engines/objects/petition.h"
#include "engines/objects/settings.h"

#include <aws/auth/credentials.h>
#include <aws/auth/private/credentials_utils.h>

struct tow_aws_bridge {
    /* The caller sets these. */
    const struct tow_petitioner *petitioner;
    const struct tow_url *server; /* gets every request */
    const char *region;
    bool nearby;         /* as in tow_petition */
    uint64_t timeout_ns; /* likewise */

    /* What a provider's options must name. */
    struct aws_client_bootstrap *bootstrap;
    struct aws_tls_ctx *tls;
    struct aws_auth_http_system_vtable *functions;

    /* The last request, and why it failed if it did. */
    struct tow_petition petition;
    struct tow_fault fault;
    bool reached; /* by any request */

    struct tow_writer url, headers;
};

/* Fills in the bridge's other members, and makes it this thread's. */
void tow_aws_bridge_open(struct tow_aws_bridge *bridge);

/* Frees what the bridge holds. */
void tow_aws_bridge_close(struct tow_aws_bridge *bridge);

/* Inside tow_aws_guard() and the gate. Asks a provider that was made on the open bridge. Returns
 * NULL if that has no credentials, or if `provider` is NULL. */
const struct aws_credentials *tow_aws_bridge_ask(struct aws_credentials_provider *provider);
