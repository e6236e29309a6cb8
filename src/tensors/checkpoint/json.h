/* The two JSON documents of a checkpoint, as lists. This checks their grammar, and format.h what
 * they say. No failure here names the file. */
#pragma once

#include "base/error.h"
#include "towline/checkpoint.h"

/* One tensor in the header of a file. */
struct tow_record {
    char *name;
    char code[32]; /* its dtype as the format spells it, such as "BF16" */
    size_t rank;
    uint64_t shape[TOW_RANK_MAX];
    uint64_t begin, end; /* counted from the end of the header */

    /* Set by format.c. */
    const char *dtype;
    size_t item_size;
};

/* Starts zeroed. It owns the names. */
struct tow_header {
    struct tow_record *at;
    size_t count;
};

/* One line of an index: the file that has a tensor. */
struct tow_listing {
    char *name, *file;
};

/* Starts zeroed. It owns the texts. */
struct tow_index {
    struct tow_listing *at;
    size_t count;
};

/* Each may leave a part of its list after a failure, which must be destroyed all the same. */
tow_status tow_json_read_header(const char *text, size_t size, struct tow_header *header);
tow_status tow_json_read_index(const char *text, size_t size, struct tow_index *index);

/* Fails with a sentence about one tensor of a header or an index. */
#define tow_fail_record(status, name, format, ...)                                                 \
    tow_fail(status, "its tensor \"%.120s\" " format, name, ##__VA_ARGS__)
