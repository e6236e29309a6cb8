/* Scopes: memory that is registered together, and that only holders of the scope's own blob reach.
 * That blob gives them nothing else of the agent's memory, and the agent's metadata gives nobody
 * the scope's. Tensors (towline/tensors.h) stand on scopes. Every call is thread-safe, but none may
 * overlap the one that frees its handle. docs/security.md says which routes enforce what. */
#ifndef TOWLINE_SCOPE_H
#define TOWLINE_SCOPE_H

#include "towline/request.h"

typedef struct tow_scope tow_scope;

#define TOW_REPEATS_MAX 16           /* in an area */
#define TOW_QUESTION_MAX (16u << 20) /* bytes in a question */

typedef struct tow_repeat {
    uint64_t stride, count;
} tow_repeat;

/* A block of host or GPU memory, repeated at some strides. The bytes between the copies are not
 * part of the area. */
typedef struct tow_area {
    tow_memory type;
    tow_block block;
    /* The innermost first. Each stride is at least as long as what it repeats. */
    const tow_repeat *repeats;
    size_t repeat_count;
    bool read_only; /* memory that is mapped read-only gets this without asking */
} tow_area;

/* Answers a peer's question (see tow_request_set_question()) with yes or no. It runs on any thread,
 * must neither block nor call Towline, and must not trust the bytes. */
typedef bool (*tow_answerer)(void *arg, const void *question, size_t size);

typedef struct tow_scope_options {
    size_t size;           /* set to sizeof(tow_scope_options) */
    bool adopt;            /* as TOW_REGISTER_ADOPT, for the areas that have no repeats */
    tow_answerer answerer; /* without one, the answer is yes */
    void *arg;
} tow_scope_options;

/* Registers the areas, all or none. They may overlap each other and other regions. `options` may be
 * NULL. If an area is at fault and `culprit` is not NULL, that gets its index. */
TOW_API tow_status tow_scope_create(tow_agent *agent, const tow_area *areas, size_t count,
                                    const tow_scope_options *options, size_t *culprit,
                                    tow_scope **scope);

enum {
    TOW_SCOPE_WRITABLE = 1 << 0, /* holders may write too */
};

/* Makes a blob that lets its holders read the areas, and send the agent notifications. */
TOW_API tow_status tow_scope_export(tow_scope *scope, unsigned flags, tow_bytes *blob);

/* Loads the blob's agent as a peer, as tow_peer_load() does, and gives a handle on its scope. */
TOW_API tow_status tow_scope_load(tow_agent *agent, const void *blob, size_t size,
                                  tow_scope **scope);

/* As tow_scope_load(), but the agent's named peers stay as they are, whatever the blob's name. If
 * `beside` is a handle on another scope of the blob's agent, the new one works as long as that. If
 * it is NULL, destroying the new handle ends the connections that nothing else uses. */
TOW_API tow_status tow_scope_visit(tow_agent *agent, tow_scope *beside, const void *blob,
                                   size_t size, tow_scope **scope);

/* The name of the agent that has the memory. Valid as long as the handle. */
TOW_API const char *tow_scope_owner(const tow_scope *scope);

typedef struct tow_area_info {
    tow_memory type;
    tow_block block; /* from its first byte to its last */
    bool writable;   /* through this handle */
    /* It is this process's host memory, and no mapped file that could raise SIGBUS. */
    bool touchable;
} tow_area_info;

/* Describes area number `index`. TOW_ERR_NOT_FOUND past the last one. */
TOW_API tow_status tow_scope_area(const tow_scope *scope, size_t index, tow_area_info *info);

/* `count` blocks of `length` bytes that start `stride` bytes apart, in one area. */
typedef struct tow_rows {
    uint32_t area, count;
    uint64_t offset; /* of the first block, from the area's first byte */
    uint64_t length, stride;
} tow_rows;

/* Prepares blocks of a scope's areas, which are all of this `type`. No block is empty. The time and
 * memory that this takes, and the frames of its requests, do not grow with a row's `count`. The
 * handle from tow_scope_create() serves either side of a request, and a loaded one the remote. */
TOW_API tow_status tow_scope_prepare(tow_scope *scope, tow_memory type, const tow_rows *rows,
                                     size_t count, tow_prepared **prepared);

/* Has each later post put a question to the answerer of the request's remote scope, in place of a
 * notification. If the answer is no, the request fails with TOW_ERR_MISMATCH, and if the scope is
 * closed, with TOW_ERR_NOT_REGISTERED. The bytes are copied. */
TOW_API tow_status tow_request_set_question(tow_request *request, const void *question,
                                            size_t size);

/* Deregisters the areas. It blocks and fails as tow_deregister() does, and may be repeated. On
 * return the answerer is not running, and never runs again. It does nothing for a loaded handle. */
TOW_API tow_status tow_scope_close(tow_scope *scope);

/* Closes the scope and gives up the handle, which may outlive the agent. */
TOW_API tow_status tow_scope_destroy(tow_scope *scope);

#endif
