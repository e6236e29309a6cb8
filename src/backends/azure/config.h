/* The route's settings: those given, and then the environment. */
#pragma once

#include "backends/azure/identity.h"

struct tow_azure_config {
    struct tow_object_settings common;
    struct tow_url account;
    char *container; /* for the names that leave it out; may be NULL */

    /* A shared key has the account's name as its `id` and is the `secret`, in base64. A shared
     * access signature is a `secret` alone. */
    struct tow_credential fixed;

    bool has_identity; /* requests carry its token instead */
    struct tow_azure_identity identity;
};

/* Reads and checks the settings, and sends nothing. On failure there is nothing to free. */
tow_status tow_azure_config_read(struct tow_azure_config *config, const tow_setting *given);

/* Whether the environment names an account. */
bool tow_azure_is_in_environment(void);

/* Whether the first `length` bytes of `text` are the name of a container. */
bool tow_azure_is_container(const char *text, size_t length);

/* Frees the strings and leaves `config` zeroed. */
void tow_azure_config_free(struct tow_azure_config *config);
