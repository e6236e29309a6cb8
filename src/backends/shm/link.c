#include "backends/shm/link.h"

#include "backends/shm/map_aside.h"
#include "backends/shm/process.h"
#include "backends/shm/shm.h"
#include "base/log.h"
#include "base/os.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void drop_view(struct tow_view *view)
{
    if (view->opened && view->life == tow_gpu_life(view->context))
        tow_gpu_close(view->context, view->base);
    else if (view->base && !view->context)
        munmap(view->base, view->size);
    free(view->touched);
    *view = (struct tow_view){0};
}

/* No thread is copying, which is what closing the socket tells the owner. */
static void tear_down(struct tow_link *link, struct tow_task *task)
{
    for (size_t i = 0; i < link->view_count; i++)
        drop_view(&link->views[i]);
    if (link->grants)
        munmap((void *)link->grants, sizeof(*link->grants));
    if (link->hazards)
        munmap(link->hazards, sizeof(*link->hazards));
    link->grants = NULL;
    link->hazards = NULL;
    link->asking = false;
    link->wish_count = 0;
    tow_dialer_destroy(&link->dialer, task);
    tow_task_close_fd(task, &link->fd);
    tow_task_close_fd(task, &link->process);
}

static void resume(struct tow_link *link, const struct tow_fault *fault, enum tow_retry retry)
{
    tow_copier_resume(&link->map, fault, retry);
    tow_copier_resume(&link->cma, fault, retry);
}

static void fail(struct tow_link *link, tow_status status)
{
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, status);
    pthread_rwlock_wrlock(&link->lock);
    tear_down(link, &link->task);
    link->wanted = false;
    pthread_rwlock_unlock(&link->lock);
    bool short_of_room = status == TOW_ERR_NO_MEMORY || status == TOW_ERR_LIMIT;
    enum tow_retry retry = short_of_room ? TOW_RETRY_ELSEWHERE : TOW_RETRY_NEVER;
    /* After a dial has timed out, whatever waits has a deadline of its own, and asks again. */
    resume(link, status == TOW_ERR_TIMEOUT ? NULL : &fault,
           status == TOW_ERR_NO_ROUTE ? TOW_RETRY_ROUTE_OFF : retry);
}

/* The kernel drops a descriptor that the receiver has no room for. */
static tow_status fail_dropped(void)
{
    return tow_fail(TOW_ERR_NO_MEMORY, "this process has no descriptor free for the peer's memory");
}

static tow_status fail_short(void)
{
    return tow_fail(TOW_ERR_NO_MEMORY, "the peer is short of descriptors or memory");
}

static tow_status map_file(struct tow_view *view, int fd)
{
    struct stat about;
    if (view->size && fd < 0)
        return fail_dropped();
    if (fd < 0 || fstat(fd, &about) != 0)
        return tow_fail(TOW_ERR_NOT_FOUND, "the peer cannot open it");
    /* Mapping hugetlbfs past its end would make the file longer. */
    if ((uint64_t)about.st_size < view->size &&
        !(view->fragile && about.st_blksize <= getpagesize()))
        return tow_fail(TOW_ERR_INVALID, "it has been truncated");
    /* It is unmapped only in whole pages, and an owner that was short may not know its size. */
    uint64_t page = (uint64_t)about.st_blksize;
    if (page > (uint64_t)getpagesize())
        view->size = tow_min((view->size + page - 1) / page * page, (uint64_t)about.st_size);
    view->honest = view->writable || about.st_uid == geteuid();
    if (!(view->touched = calloc(view->size / TOW_HUGE_PAGE + 1, sizeof(atomic_bool))))
        return tow_fail_memory();
    int flags = fcntl(fd, F_GETFL);
    return (flags >= 0 && (flags & O_PATH) ? tow_map_aside : tow_map_shared)(
        fd, view->size, view->writable, (void **)&view->base);
}

/* Fails if it may work another time. */
static tow_status map_view(struct tow_view *view, const struct tow_direct_message *message, int fd)
{
    if (message->kind == TOW_SHORT)
        return fail_short();
    view->size = message->size;
    view->writable = message->writable;
    view->fragile = message->fragile;
    if (view->context) {
        view->refused = !message->gpu.base || tow_gpu_import(&message->gpu, view->context,
                                                             &view->base, &view->opened) != TOW_OK;
        if (view->refused && message->gpu.base)
            tow_log(TOW_LOG_WARN, "a peer's GPU memory cannot be opened, so it is staged: %s",
                    tow_last_error());
        return TOW_OK;
    }
    tow_status status = map_file(view, fd);
    view->refused = status != TOW_OK;
    if (view->refused)
        tow_log(TOW_LOG_INFO, "a peer's file is not mapped: %s", tow_last_error());
    return status == TOW_ERR_NO_MEMORY ? status : TOW_OK;
}

/* After a shortage the view is forgotten, so that the next request asks for it again. */
static void take_file(struct tow_link *link, const struct tow_direct_message *message, int fd,
                      struct tow_fault *shortage)
{
    struct tow_view *view = &link->views[message->slot];
    if (view->id == message->id && !view->base && !view->refused)
        tow_fault_keep(shortage, map_view(view, message, fd));
    if (shortage->status != TOW_OK)
        drop_view(view);
    link->asking = false;
}

static void drop_if_gone(struct tow_link *link, size_t slot)
{
    if (slot < link->view_count && link->views[slot].id &&
        link->views[slot].id != link->grants->files[slot])
        drop_view(&link->views[slot]);
}

/* It looks at every view only if the owner has overwritten news that it has not read. */
static void drop_gone_views(struct tow_link *link)
{
    const struct tow_grants *grants = link->grants;
    uint64_t seen = link->gone_seen, end = link->gone_seen = grants->gone_count;
    for (uint64_t i = seen; end - seen < TOW_GONE_KEPT && i != end; i++)
        drop_if_gone(link, grants->gone[i % TOW_GONE_KEPT]);
    bool missed = grants->gone_count - seen >= TOW_GONE_KEPT;
    for (size_t slot = 0; missed && slot < link->view_count; slot++)
        drop_if_gone(link, slot);
}

/* Under the write lock. A failure ends the connection, and `shortage` only the ops that wait. */
static tow_status handle(struct tow_link *link, const struct tow_direct_message *message, int fd,
                         struct tow_fault *shortage)
{
    bool up = link->hazards;
    if (message->kind == TOW_REFUSED)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer does not let this process copy directly");
    if (message->kind == TOW_SHORT && !up)
        return fail_short();
    if ((message->kind == TOW_GRANTS || message->kind == TOW_HAZARD_PAGE) && fd < 0)
        return fail_dropped();
    if (message->kind == TOW_GRANTS && !link->grants) {
        uint64_t now = tow_now(); /* the clocks differ only between time namespaces */
        bool same = message->sent_at >= link->dialled_at && message->sent_at <= now;
        link->clock_lead = same ? 0 : now - message->sent_at;
        return tow_map_sealed(fd, sizeof(*link->grants), false, (void **)&link->grants);
    }
    if (message->kind == TOW_HAZARD_PAGE && link->grants && !up) {
        link->gone_seen = link->grants->gone_count;
        return tow_map_sealed(fd, sizeof(*link->hazards), true, (void **)&link->hazards);
    }
    if ((message->kind == TOW_FILE || message->kind == TOW_SHORT) && link->asking &&
        message->slot < link->view_count) {
        take_file(link, message, fd, shortage);
        return TOW_OK;
    }
    if (message->kind != TOW_FILES_CHANGED || !up)
        return tow_fail(TOW_ERR_BAD_DATA, "the peer sent an unexpected message");
    link->hazards->notice_sent = 0;
    drop_gone_views(link);
    return TOW_OK;
}

/* One file at a time, so that the socket never fills. */
static tow_status ask_for_a_file(struct tow_link *link)
{
    struct tow_direct_message message = {.kind = TOW_WANT_FILE};
    pthread_rwlock_rdlock(&link->lock);
    while (link->hazards && !link->asking && link->wish_count) {
        message.slot = link->wishes[--link->wish_count];
        const struct tow_view *view = &link->views[message.slot];
        link->asking = view->id && !view->base && !view->refused;
        message.id = link->asking ? view->id : 0;
    }
    pthread_rwlock_unlock(&link->lock);
    if (message.id && tow_message_send(link->fd, &message, sizeof(message), -1) <= 0)
        return tow_fail(TOW_ERR_PEER_LOST, "the peer has gone");
    return TOW_OK;
}

/* Returns TOW_OK after a message, and TOW_PENDING when there is none. */
static tow_status converse(struct tow_link *link)
{
    struct tow_direct_message message = {0};
    int fd;
    ssize_t got = tow_message_receive(link->fd, &message, sizeof(message), &fd);
    tow_status status = got > 0 ? TOW_OK : tow_link_check_alive(link);
    if (got < 0)
        status = tow_fail(TOW_ERR_PEER_LOST, "the peer has gone");
    if (got > 0) {
        struct tow_fault shortage = {0};
        pthread_rwlock_wrlock(&link->lock);
        status = handle(link, &message, fd, &shortage);
        pthread_rwlock_unlock(&link->lock);
        tow_close(&fd);
        if (shortage.status != TOW_OK)
            tow_copier_resume(&link->map, &shortage, TOW_RETRY_ELSEWHERE);
    }
    if (status == TOW_OK)
        status = ask_for_a_file(link);
    if (status == TOW_OK && link->hazards && !link->asking)
        resume(link, NULL, TOW_RETRY_NEVER);
    if (status != TOW_OK || got > 0)
        return status;
    status = tow_task_watch(&link->task, link->fd, EPOLLIN);
    if (status == TOW_OK && link->process >= 0)
        status = tow_task_watch(&link->task, link->process, EPOLLIN);
    return status == TOW_OK ? TOW_PENDING : status;
}

static tow_status dial(struct tow_link *link)
{
    tow_status status = TOW_OK;
    int fd = -1;
    if (!link->dialer) {
        link->dialled_at = tow_now();
        status = tow_dialer_create(link->host, link->target, TOW_FOR_DIRECT, 0, &link->dialer);
    }
    if (status == TOW_OK)
        status = tow_dialer_step(link->dialer, &link->task, &fd);
    if (status == TOW_OK) {
        tow_dialer_destroy(&link->dialer, &link->task);
        link->fd = fd;
        link->process = tow_process_watch(fd);
    }
    return status;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_link *link = TOW_CONTAINER(task, struct tow_link, task);
    tow_status status = TOW_PENDING;
    if (link->closing)
        status = tow_fail(TOW_ERR_CLOSED, "the connection was closed");
    else if (link->fd >= 0)
        status = converse(link);
    else if (link->wanted)
        status = dial(link);
    if (status < 0)
        fail(link, status);
    return status == TOW_OK ? TOW_STEP_BUSY : TOW_STEP_IDLE;
}

tow_status tow_link_init(struct tow_link *link, const struct tow_host *host, struct tow_ref *owner,
                         struct tow_target *target, tow_copy_chunk map, tow_copy_chunk cma)
{
    *link = (struct tow_link){.host = host, .target = target, .fd = -1, .process = -1};
    tow_task_init(&link->task, host->loop, owner, step, NULL);
    tow_rwlock_init(&link->lock);
    tow_status status = tow_copier_init(&link->map, host, owner, map);
    return tow_copier_init(&link->cma, host, owner, cma) == TOW_OK ? status : TOW_ERR_NO_MEMORY;
}

void tow_link_disconnect(struct tow_link *link)
{
    link->closing = true;
    tow_task_wake(&link->task);
}

void tow_link_destroy(struct tow_link *link)
{
    tear_down(link, NULL);
    free(link->views);
    free(link->wishes);
    tow_copier_destroy(&link->map);
    tow_copier_destroy(&link->cma);
    pthread_rwlock_destroy(&link->lock);
}

static unsigned take_hazard(struct tow_link *link)
{
    unsigned rounds = 0;
    for (uint64_t taken = link->taken_hazards;; taken = link->taken_hazards) {
        uint64_t lowest_free = ~taken & (taken + 1);
        if (!lowest_free)
            tow_backoff(&rounds);
        else if (atomic_compare_exchange_weak(&link->taken_hazards, &taken, taken | lowest_free))
            return (unsigned)__builtin_ctzll(lowest_free);
    }
}

static uint32_t slot_of(const struct tow_piece *piece)
{
    return ((const struct tow_shm_key *)piece->region->keys[TOW_SHM_ID])->slot;
}

/* With the hazard published. */
static tow_status check_grants(const struct tow_link *link, struct tow_chunk *chunk)
{
    uint64_t fence = link->hazards->fence;
    if (chunk->count && tow_fence_stops(fence, chunk->after_fence)) {
        int64_t at = (int64_t)(link->hazards->fenced_at + link->clock_lead);
        chunk->fence = (struct tow_fence){fence, at < 0 ? 0 : tow_min((uint64_t)at, tow_now())};
        return tow_fail_fenced();
    }
    unsigned denial = chunk->direction == TOW_WRITE ? TOW_NO_WRITE : TOW_NO_READ;
    for (size_t i = 0; i < chunk->count; i++) {
        const struct tow_piece *piece = &chunk->pieces[i];
        if (i && piece->region == piece[-1].region)
            continue;
        uint64_t grant = link->grants->regions[slot_of(piece)];
        if (grant >> 2 != piece->region->serial) {
            chunk->retry = TOW_RETRY_ELSEWHERE; /* an older region may cover it */
            return tow_fail(TOW_ERR_NOT_REGISTERED, "the peer no longer has the region at %#lx",
                            piece->region->range.start);
        }
        if (grant & denial)
            return tow_fail(TOW_ERR_DENIED, "the peer's block at %#lx is %s", piece->remote,
                            denial == TOW_NO_READ ? "not readable" : "read-only");
    }
    return TOW_OK;
}

tow_status tow_link_enter(struct tow_link *link, struct tow_chunk *chunk, unsigned *hazard)
{
    pthread_rwlock_rdlock(&link->lock);
    if (!link->hazards) {
        link->wanted = true;
        pthread_rwlock_unlock(&link->lock);
        tow_task_wake(&link->task);
        return TOW_PENDING;
    }
    uint32_t lowest = TOW_REGIONS_MAX, highest = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        lowest = (uint32_t)tow_min(lowest, slot_of(&chunk->pieces[i]));
        highest = (uint32_t)tow_max(highest, slot_of(&chunk->pieces[i]));
    }
    *hazard = take_hazard(link);
    for (unsigned used = link->hazards->used;
         used <= *hazard &&
         !atomic_compare_exchange_weak(&link->hazards->used, &used, *hazard + 1);) {
    }
    link->hazards->at[*hazard].value = tow_hazard_make(link->tickets++, lowest, highest);
    tow_status status = check_grants(link, chunk);
    if (status == TOW_OK)
        return status;
    if (tow_link_check_alive(link) != TOW_OK) {
        chunk->retry = TOW_RETRY_NEVER;
        status = TOW_ERR_PEER_LOST;
    }
    tow_link_leave(link, *hazard);
    return status;
}

void tow_link_leave(struct tow_link *link, unsigned hazard)
{
    link->hazards->at[hazard].value = 0;
    link->taken_hazards &= ~(UINT64_C(1) << hazard);
    pthread_rwlock_unlock(&link->lock);
}

tow_status tow_link_check_alive(const struct tow_link *link)
{
    return tow_process_lives(link->fd, link->process)
               ? TOW_OK
               : tow_fail(TOW_ERR_PEER_LOST, "the peer has gone");
}

struct wish {
    struct tow_link *link;
    CUcontext context;
};

static bool want_fails(const struct tow_region *region, const void *arg)
{
    const struct wish *wish = arg;
    struct tow_link *link = wish->link;
    const struct tow_shm_key *key = region->keys[TOW_SHM_ID];
    if (!key || key->file_slot == TOW_NO_FILE ||
        link->grants->files[key->file_slot] != key->file_id)
        return false;
    size_t before = link->view_count;
    if (!tow_grow(&link->views, &link->view_count, (size_t)key->file_slot + 1,
                  sizeof(*link->views)))
        return true;
    for (size_t i = before; i < link->view_count; i++)
        link->views[i] = (struct tow_view){0};
    struct tow_view *view = &link->views[key->file_slot];
    if (view->id != key->file_id || (view->context && view->life != tow_gpu_life(view->context))) {
        if (!tow_grow(&link->wishes, &link->wish_capacity, link->wish_count + 1,
                      sizeof(*link->wishes)))
            return true;
        link->wishes[link->wish_count++] = key->file_slot;
        drop_view(view);
        view->id = key->file_id;
        view->context = wish->context;
        view->life = view->context ? tow_gpu_life(view->context) : 0;
    }
    return false;
}

tow_status tow_link_want_files(struct tow_link *link, const struct tow_plan *plan)
{
    struct tow_walk walk = {0};
    struct wish wish = {link};
    if (plan->remote.type == TOW_MEM_CUDA && plan->blocks)
        wish.context = tow_plan_pair(plan, &walk, 0).local_region->facts.context;
    pthread_rwlock_wrlock(&link->lock);
    bool failed = link->hazards && tow_side_find(&plan->remote, plan->blocks, want_fails, &wish);
    link->wanted = true;
    pthread_rwlock_unlock(&link->lock);
    tow_task_wake(&link->task);
    return failed ? tow_fail_memory() : TOW_PENDING;
}
