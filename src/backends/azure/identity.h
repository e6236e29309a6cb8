/* Tokens of Microsoft Entra ID, from the sources of Azure's default credential and in its order. */
#pragma once

#include "engines/objects/settings.h"
#include "engines/objects/wallet.h"

enum tow_azure_source {
    TOW_AZURE_SECRET,   /* an application's secret */
    TOW_AZURE_WORKLOAD, /* a pod's federated token */
    TOW_AZURE_HOSTED,   /* the managed identity of App Service or Container Apps */
    TOW_AZURE_STUDIO,   /* that of Azure Machine Learning */
    TOW_AZURE_MACHINE,  /* that of a virtual machine */
    TOW_AZURE_LOGIN,    /* the login of `az`, once it has stood in for a machine that has none */
};

struct tow_azure_identity {
    enum tow_azure_source source;
    struct tow_url server;
    char *tenant, *client;
    char *proof; /* the secret, or for a workload the path of its token */
    bool proven; /* the machine has given a token, so `az` is no longer tried */
};

/* Fills a zeroed identity from the environment, and sends nothing. Free it even after a failure. */
tow_status tow_azure_identity_find(struct tow_azure_identity *identity);

/* For a wallet's fetch(). Gives a credential that has only a token. */
tow_status tow_azure_identity_fetch(struct tow_azure_identity *identity,
                                    const struct tow_petitioner *petitioner,
                                    struct tow_credential *fresh);

/* Frees the strings. */
void tow_azure_identity_free(struct tow_azure_identity *identity);
