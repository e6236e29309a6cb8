/* What an object store has answered to one attempt. */
#pragma once

#include "engines/objects/digest.h"
#include "engines/objects/read.h"

#define TOW_OBJECT_UNKNOWN UINT64_MAX

/* The names of a store's own headers, in lower case. NULL stands for one that it lacks. */
struct tow_object_headers {
    /* Metadata with a random number, which tells which upload made an object. */
    const char *mark;

    /* Metadata with the CRC32C of a whole object. The reply to a ranged GET carries metadata, but
     * not the checksum that the server itself keeps. */
    const char *stored_crc;

    const char *crc;    /* the CRC32C of a request's body, which a server that checks it repeats */
    const char *region; /* where the bucket is */
    const char *code;   /* the name of an error, which a reply to a HEAD has no body for */
};

/* A text that the reply lacks is empty. */
struct tow_object_reply {
    unsigned status;
    uint64_t length;             /* may be TOW_OBJECT_UNKNOWN */
    uint64_t first, last, total; /* from Content-Range; each may be TOW_OBJECT_UNKNOWN */
    int64_t modified;
    char etag[TOW_ETAG_SIZE], mark[40], region[64], code[64];
    char crc[TOW_OBJECT_CRC_TEXT], stored_crc[TOW_OBJECT_CRC_TEXT];

    /* From its XML: the name of the root element, and the text of two others. */
    char root[64], message[384], upload_id[1024];
};

/* Takes one line of a reply's head. A status line starts the reply afresh. */
void tow_object_reply_add_header(struct tow_object_reply *reply,
                                 const struct tow_object_headers *names, const char *bytes,
                                 size_t size);

/* Takes a body that is not an object's bytes. The message is cut to its first line. */
void tow_object_reply_add_document(struct tow_object_reply *reply, const void *bytes, size_t size);
