#include "export/store.h"

#include "base/error.h"
#include "base/log.h"
#include "base/os.h"
#include "export/record.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct tow_store {
    char directory[PATH_MAX];
    tow_agent *agent;
    uint32_t events;
    struct tow_identity identity;
    char path[PATH_MAX + NAME_MAX];
    int fd;
    bool failing;
};

static _Atomic uint64_t next_instance;

/* The name follows from the labels, so no two files have the same series. Processes in different
 * pid namespaces can agree in every label, and the later one then takes another instance. */
static void name_file(struct tow_store *store)
{
    const struct tow_identity *identity = &store->identity;
    uint32_t sum = tow_crc32c(0, identity->name, sizeof(identity->name));
    sum = tow_crc32c(sum, identity->host, sizeof(identity->host));
    sum = tow_crc32c(sum, identity->rank, sizeof(identity->rank));
    snprintf(store->path, sizeof(store->path), "%s/nixl.%ld.%u.%lu.mmap", store->directory,
             identity->pid, sum, identity->instance);
}

static tow_status create_file(struct tow_store *store)
{
    for (;; store->identity.instance = next_instance++) {
        name_file(store);
        store->fd =
            tow_close_on_fork(open(store->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        if (store->fd < 0 && errno != EEXIST)
            return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot create %s",
                                  store->path);
        /* Whoever locked the empty file first has taken it for litter, and will remove it. On a
         * file system without locks, readers go by the time of the last write. */
        if (store->fd >= 0 && (flock(store->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK))
            return TOW_OK;
        tow_close(&store->fd);
    }
}

static bool is_in_place(const struct tow_store *store)
{
    struct stat ours, named;
    return store->fd >= 0 && fstat(store->fd, &ours) == 0 && lstat(store->path, &named) == 0 &&
           ours.st_dev == named.st_dev && ours.st_ino == named.st_ino;
}

static tow_status write_at(struct tow_store *store, const uint8_t *bytes, size_t size, off_t offset)
{
    ssize_t written = pwrite(store->fd, bytes, size, offset);
    if (written == (ssize_t)size)
        return TOW_OK;
    int error = written < 0 ? errno : ENOSPC;
    return tow_fail_errno(tow_status_of_errno(error), error, "cannot write %s", store->path);
}

/* The head goes first: NIXL maps a file that is long enough, and a hole there could fault. */
static tow_status write_metrics(struct tow_store *store, const tow_metrics *metrics)
{
    struct tow_head head = {store->identity, tow_now()};
    _Alignas(64) uint8_t bytes[TOW_HEAD_SIZE];
    struct tow_writer tail = {0};
    tow_nixl_view_fill(&head.view, metrics, store->events);
    tow_head_encode(&head, bytes);
    tow_tail_encode(metrics, store->events, &tail);
    tow_status status = tail.failed ? tow_fail_memory() : write_at(store, bytes, sizeof(bytes), 0);
    for (unsigned copy = 0; status == TOW_OK && copy < TOW_TAIL_COPIES; copy++)
        status = write_at(store, tail.data, tail.size, tow_tail_offset(copy));
    free(tail.data);
    return status;
}

static tow_status publish(struct tow_store *store)
{
    tow_metrics *metrics = NULL;
    tow_status status = tow_metrics_take(store->agent, &metrics);
    if (status == TOW_OK && !is_in_place(store)) {
        tow_close(&store->fd);
        status = create_file(store);
    }
    if (status == TOW_OK)
        status = write_metrics(store, metrics);
    tow_metrics_free(metrics);
    return status;
}

tow_status tow_store_open(const char *directory, tow_agent *agent, const char *rank,
                          uint32_t events, struct tow_store **out)
{
    struct tow_store *store = calloc(1, sizeof(*store));
    if (!store)
        return tow_fail_memory();
    tow_text_copy(store->directory, sizeof(store->directory), directory);
    store->agent = agent;
    store->events = events;
    store->fd = -1;
    struct tow_identity *identity = &store->identity;
    identity->pid = getpid();
    identity->instance = next_instance++;
    tow_text_copy(identity->name, sizeof(identity->name), tow_agent_name(agent));
    tow_text_copy(identity->rank, sizeof(identity->rank), rank ? rank : "");
    gethostname(identity->host, sizeof(identity->host) - 1);
    tow_status status = publish(store);
    if (status == TOW_OK) {
        *out = store;
        return TOW_OK;
    }
    if (store->fd >= 0)
        unlink(store->path);
    tow_close(&store->fd);
    free(store);
    return status;
}

void tow_store_update(struct tow_store *store)
{
    bool failed = publish(store) != TOW_OK;
    if (failed && !store->failing)
        tow_log(TOW_LOG_WARN, "the metrics of agent \"%s\" are not being updated: %s",
                tow_agent_name(store->agent), tow_last_error());
    store->failing = failed;
}

void tow_store_close(struct tow_store *store)
{
    if (!store)
        return;
    /* A launcher may be clearing the directory, and a new file would be in its way. */
    if (is_in_place(store))
        tow_store_update(store);
    tow_close(&store->fd);
    free(store);
}
