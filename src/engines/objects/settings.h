/* The settings that all object stores have, and readers for their others. */
#pragma once

#include "base/util.h"

struct tow_object_settings {
    char *ca_bundle, *proxy; /* each may be NULL */
    uint64_t part_size;
    unsigned connections, retries;
};

#define TOW_OBJECT_DEFAULTS                                                                        \
    {                                                                                              \
        .part_size = 16 * TOW_MIB, .connections = 32, .retries = 7                                 \
    }

#define TOW_NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"
#define TOW_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum {
    TOW_URL_PATH_MAX = 1024
};

/* An address of a server. It has no user, and its path needs no escapes. */
struct tow_url {
    bool tls;
    char host[272];              /* with the port, if one was given */
    char path[TOW_URL_PATH_MAX]; /* empty, or with a slash at its start and none at its end */
    bool numeric;                /* the host is an IP address */
};

/* Readers for a tow_known_setting, each with the type of its field. */
tow_status tow_object_read_text(const char *text, void *field);        /* char *, trimmed */
tow_status tow_object_read_connections(const char *text, void *field); /* unsigned */
tow_status tow_object_read_retries(const char *text, void *field);     /* unsigned */

/* The value of an environment variable, or NULL if it is unset or blank. */
const char *tow_object_variable(const char *name);

/* Gives an unset field the value of the first of `variables` that is set, or else `last`. Both may
 * be NULL. False if memory ran out. */
bool tow_object_fill(char **field, const char *const *variables, const char *last);

/* Whether `text` is a name as buckets, regions and hosts have them. */
bool tow_object_is_name(const char *text);

/* Reads "http" or "https". */
tow_status tow_url_read_scheme(const char *text, bool *tls);

/* Reads a URL, or a host and a port. `tls` counts if it names no scheme. A failure quotes no
 * password. */
tow_status tow_url_read(const char *text, bool tls, struct tow_url *url);

/* Fails if the settings name a `ca_bundle` that cannot be read. */
tow_status tow_object_check_authorities(const struct tow_object_settings *settings);

/* Frees the strings. */
void tow_object_settings_free(struct tow_object_settings *settings);
