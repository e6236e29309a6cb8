/* An agent with a discovery and one registered page, in this process or in a child. */
#pragma once

#include "support/check.h"
#include "towline/discovery.h"

#include <sys/types.h>

#define SETTINGS(...) ((tow_setting[]){__VA_ARGS__, {0}})

struct member {
    tow_agent *agent;
    tow_discovery *discovery;
    char *page; /* starts with the agent's name */
};

struct member member_open(const char *name, const tow_setting *settings);
void member_close(struct member *member);
tow_status member_flush(const struct member *member);

/* Registers `count` more regions of 64 bytes. The caller destroys the list of them. */
tow_list *member_grow(const struct member *member, size_t count);

/* The member's metadata, with the connection of an unknown backend that has `padding` bytes. */
tow_bytes member_export_padded(const struct member *member, size_t padding);

/* These assert success, and flush. */
void member_publish(const struct member *member, const char *label, const tow_bytes *blob);
void member_look_up(const struct member *member, const char *peer, const char *label);
void member_unpublish(const struct member *member);

/* Returns what the flush does. */
tow_status member_try_look_up(const struct member *member, const char *peer, const char *label);

bool member_knows(const struct member *member, const char *peer);
void member_await(const struct member *member, const char *peer, bool known);

/* Reads the page of `peer`, at `address`, and checks that it holds that name. */
void member_read(const struct member *member, const char *peer, uint64_t address);

struct child {
    pid_t pid;
    int fd;
};

/* Runs this program again as `role name`. The child finds its end at CHILD_SOCKET. */
struct child child_start(const char *role, const char *name);

enum {
    CHILD_SOCKET = 0 /* its standard input */
};

void tell(int fd, uint64_t word);
uint64_t hear(int fd);

/* The first waits for a clean exit. */
void child_finish(struct child *child);
void child_kill(struct child *child);

size_t running_threads(void);
