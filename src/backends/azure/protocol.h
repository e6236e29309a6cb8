/* The Blob service's requests, and what its refusals mean. */
#pragma once

#include "backends/azure/config.h"
#include "engines/objects/call.h"

#define TOW_AZURE_MARK_HEADER "x-ms-meta-towlineupload"
#define TOW_AZURE_STORED_CRC_HEADER "x-ms-meta-towlinecrc32c"

struct tow_azure {
    struct tow_object_service service;
    struct tow_azure_config config;
};

static inline struct tow_azure *tow_azure_of(struct tow_object_service *service)
{
    return TOW_CONTAINER(service, struct tow_azure, service);
}

/* These are members of the dialect and its uploads. */
tow_status tow_azure_check_key(struct tow_object_service *service, const char *key);
tow_status tow_azure_address(struct tow_object_service *service, struct tow_object_call *call,
                             struct tow_writer *url, struct tow_writer *headers);
tow_status tow_azure_refuse(struct tow_object_service *service, struct tow_object_call *call);
void tow_azure_put_upload_query(struct tow_writer *out, const char *id, unsigned part);
void tow_azure_put_blocks(struct tow_writer *out, const char *id,
                          const struct tow_object_receipt *receipts, unsigned count);
