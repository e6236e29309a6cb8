/* Where AWS credentials come from: one source, and the roles that are assumed on top of it.
 *
 * The source is chosen when the route is configured. One that then fails is an error, and no reason
 * to try the next, which would be another identity. */
#pragma once

#include "backends/s3/aws/profile.h"
#include "engines/objects/settings.h"

enum {
    TOW_AWS_ROLES_MAX = 8
};

enum tow_aws_source {
    TOW_AWS_KEYS, /* which are empty for anonymous requests */
    TOW_AWS_PROCESS,
    TOW_AWS_WEB_IDENTITY,
    TOW_AWS_CONTAINER,
    TOW_AWS_INSTANCE,
};

struct tow_aws_role {
    char *arn, *session_name, *external_id; /* the last may be NULL */
    uint16_t seconds;
};

struct tow_aws_chain {
    enum tow_aws_source source;
    struct tow_credential keys;
    char *command;                /* of the process */
    struct tow_aws_role identity; /* that the web identity stands for */
    char *token_file;             /* the web identity's, or the container's if it has one */
    char *token, *target;         /* the container's token or NULL, and its path and query */
    struct tow_url server;        /* of the container or the instance */

    /* For the instance. */
    bool optional; /* if it has no role, requests are anonymous */
    bool without_v1;
    uint64_t timeout_ns;

    struct tow_aws_role roles[TOW_AWS_ROLES_MAX]; /* assumed from the last to the first */
    unsigned role_count;
    struct tow_url sts; /* the caller sets this, if tow_aws_chain_needs_sts() */
};

/* Takes the keys in the environment, if it has any. */
tow_status tow_aws_keys_from_environment(struct tow_credential *keys);

/* Fails unless the keys from `place` are whole or empty. */
tow_status tow_aws_keys_check(const struct tow_credential *keys, const char *place);

/* Fills a zeroed chain from the profile `name`, or else from the web identity, the container or the
 * instance. It sends nothing. Free the chain even after a failure. */
tow_status tow_aws_chain_find(struct tow_aws_chain *chain, const char *name,
                              const struct tow_aws_profile *profile);

static inline bool tow_aws_chain_needs_sts(const struct tow_aws_chain *chain)
{
    return chain->role_count || chain->source == TOW_AWS_WEB_IDENTITY;
}

/* Frees the strings. */
void tow_aws_chain_free(struct tow_aws_chain *chain);
