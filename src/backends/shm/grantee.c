#include "backends/shm/grantee.h"

#include "backends/shm/map_aside.h"
#include "backends/shm/process.h"
#include "backends/shm/shm.h"
#include "base/log.h"
#include "base/os.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void drop_view(struct tow_view *view)
{
    tow_gpu_view_destroy(view->gpu);
    if (view->base)
        munmap(view->base, view->size);
    free(view->touched);
    *view = (struct tow_view){0};
}

/* Unmaps everything and closes the socket. No thread may be copying, since the owner takes a closed
 * socket to mean that. */
static void tear_down(struct tow_grantee *grantee, struct tow_task *task)
{
    for (size_t i = 0; i < grantee->view_count; i++)
        drop_view(&grantee->views[i]);
    if (grantee->grants)
        munmap((void *)grantee->grants, sizeof(*grantee->grants));
    if (grantee->hazards)
        munmap(grantee->hazards, sizeof(*grantee->hazards));
    grantee->grants = NULL;
    grantee->hazards = NULL;
    grantee->asking = false;
    grantee->wish_count = 0;
    tow_dialer_destroy(&grantee->dialer, task);
    tow_task_close_fd(task, &grantee->fd);
    tow_task_close_fd(task, &grantee->process);
}

static void resume(struct tow_grantee *grantee, const struct tow_fault *fault, enum tow_retry retry)
{
    tow_copier_resume(&grantee->map, fault, retry);
    tow_copier_resume(&grantee->cma, fault, retry);
}

static void fail(struct tow_grantee *grantee, tow_status status)
{
    struct tow_fault fault = tow_fault_of(status);
    pthread_rwlock_wrlock(&grantee->lock);
    tear_down(grantee, &grantee->task);
    grantee->wanted = false;
    pthread_rwlock_unlock(&grantee->lock);
    bool short_of_room = status == TOW_ERR_NO_MEMORY || status == TOW_ERR_LIMIT;
    enum tow_retry retry = short_of_room ? TOW_RETRY_ELSEWHERE : TOW_RETRY_NEVER;
    /* After a dial has timed out, the waiting ops do not fail. They have their own deadlines, and
     * ask for a connection again. */
    resume(grantee, status == TOW_ERR_TIMEOUT ? NULL : &fault,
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
    /* Whatever the owner says, a file that is open for I/O is safe only if it is sealed. */
    int flags = fcntl(fd, F_GETFL), seals = fcntl(fd, F_GET_SEALS);
    bool is_path = flags >= 0 && (flags & O_PATH);
    view->fragile |= !is_path && (seals < 0 || !(seals & F_SEAL_SHRINK));
    /* Mapping hugetlbfs past its end would make the file longer. */
    if ((uint64_t)about.st_size < view->size &&
        !(view->fragile && about.st_blksize <= getpagesize()))
        return tow_fail(TOW_ERR_INVALID, "it has been truncated");
    /* A file of huge pages can be unmapped only in whole pages. An owner that was short of
     * descriptors may not have learnt the file's size, so round it up here. */
    uint64_t page = (uint64_t)about.st_blksize;
    if (page > (uint64_t)getpagesize())
        view->size = tow_min((view->size + page - 1) / page * page, (uint64_t)about.st_size);
    view->honest = view->writable || about.st_uid == geteuid();
    if (!(view->touched = calloc(view->size / TOW_HUGE_PAGE + 1, sizeof(atomic_bool))))
        return tow_fail_memory();
    return (is_path ? tow_map_aside : tow_map_shared)(fd, view->size, view->writable,
                                                      (void **)&view->base);
}

/* Maps the file in the owner's answer. It fails only for a shortage, which may pass. After any
 * other problem the view is marked as refused. */
static tow_status map_view(struct tow_view *view, const struct tow_grant_message *message, int fd)
{
    if (message->kind == TOW_SHORT)
        return fail_short();
    view->size = message->size;
    view->writable = message->writable;
    view->fragile = message->fragile;
    if (view->on_gpu) {
        view->refused = !message->gpu.base;
        view->gpu = view->refused ? NULL : tow_gpu_view_create(&message->gpu);
        return view->refused || view->gpu ? TOW_OK : tow_fail_memory();
    }
    tow_status status = map_file(view, fd);
    view->refused = status != TOW_OK;
    if (view->refused)
        tow_log(TOW_LOG_INFO, "a peer's file is not mapped: %s", tow_last_error());
    return status == TOW_ERR_NO_MEMORY ? status : TOW_OK;
}

/* After a shortage the view is forgotten, so that the next request asks for it again. */
static void take_file(struct tow_grantee *grantee, const struct tow_grant_message *message, int fd,
                      struct tow_fault *shortage)
{
    struct tow_view *view = &grantee->views[message->slot];
    if (view->id == message->id && tow_view_is_awaited(view))
        tow_fault_keep(shortage, map_view(view, message, fd));
    if (shortage->status != TOW_OK)
        drop_view(view);
    grantee->asking = false;
}

static void drop_if_gone(struct tow_grantee *grantee, size_t slot)
{
    if (slot < grantee->view_count && grantee->views[slot].id &&
        grantee->views[slot].id != grantee->grants->files[slot])
        drop_view(&grantee->views[slot]);
}

/* Unmaps the files that the owner has listed as gone. It goes through all views only if that list
 * is empty, or has wrapped round since the last look. */
static void drop_gone_views(struct tow_grantee *grantee)
{
    const struct tow_hazards *page = grantee->hazards;
    uint64_t seen = grantee->gone_seen, end = grantee->gone_seen = page->gone_count;
    for (uint64_t i = seen; end - seen < TOW_GONE_KEPT && i != end; i++)
        drop_if_gone(grantee, page->gone[i % TOW_GONE_KEPT]);
    bool missed = !end || page->gone_count - seen >= TOW_GONE_KEPT;
    for (size_t slot = 0; missed && slot < grantee->view_count; slot++)
        drop_if_gone(grantee, slot);
}

/* Acts on a message from the owner, under the write lock. A failure that is returned ends the
 * connection. A failure in `*shortage` fails only the ops that wait for a file. */
static tow_status handle(struct tow_grantee *grantee, const struct tow_grant_message *message,
                         int fd, struct tow_fault *shortage)
{
    bool up = grantee->hazards;
    if (message->kind == TOW_REFUSED)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer does not allow this process one-sided copies");
    if (message->kind == TOW_SHORT && !up)
        return fail_short();
    if ((message->kind == TOW_GRANTS || message->kind == TOW_HAZARD_PAGE) && fd < 0)
        return fail_dropped();
    if (message->kind == TOW_GRANTS && !grantee->grants) {
        uint64_t now = tow_now(); /* the clocks differ only between time namespaces */
        bool same = message->sent_at >= grantee->dialled_at && message->sent_at <= now;
        grantee->clock_lead = same ? 0 : now - message->sent_at;
        return tow_map_sealed(fd, sizeof(*grantee->grants), false, (void **)&grantee->grants);
    }
    if (message->kind == TOW_HAZARD_PAGE && grantee->grants && !up) {
        grantee->gone_seen = 0;
        tow_status status = tow_map_sealed(fd, offsetof(struct tow_hazards, gone), true,
                                           (void **)&grantee->hazards);
        if (status == TOW_OK)
            grantee->hazards->used = 1;
        return status;
    }
    if ((message->kind == TOW_FILE || message->kind == TOW_SHORT) && grantee->asking &&
        message->slot < grantee->view_count) {
        take_file(grantee, message, fd, shortage);
        return TOW_OK;
    }
    if (message->kind != TOW_FILES_CHANGED || !up)
        return tow_fail(TOW_ERR_BAD_DATA, "the peer sent an unexpected message");
    grantee->hazards->notice_sent = 0;
    drop_gone_views(grantee);
    return TOW_OK;
}

/* Asks the owner for the next wanted file. Only one request is open at a time, so that the socket
 * never fills. */
static tow_status ask_for_a_file(struct tow_grantee *grantee)
{
    struct tow_grant_message message = {.kind = TOW_WANT_FILE};
    pthread_rwlock_rdlock(&grantee->lock);
    while (grantee->hazards && !grantee->asking && grantee->wish_count) {
        message.slot = grantee->wishes[--grantee->wish_count];
        const struct tow_view *view = &grantee->views[message.slot];
        grantee->asking = view->id && tow_view_is_awaited(view);
        message.id = grantee->asking ? view->id : 0;
    }
    pthread_rwlock_unlock(&grantee->lock);
    if (message.id && tow_message_send(grantee->fd, &message, sizeof(message), -1) <= 0)
        return tow_fail(TOW_ERR_PEER_LOST, "the peer has gone");
    return TOW_OK;
}

/* Returns TOW_OK after a message, and TOW_PENDING when there is none. */
static tow_status converse(struct tow_grantee *grantee)
{
    struct tow_grant_message message = {0};
    int fd;
    ssize_t got = tow_message_receive(grantee->fd, &message, sizeof(message), &fd);
    tow_status status = got > 0 ? TOW_OK : tow_grantee_check_alive(grantee);
    if (got < 0)
        status = tow_fail(TOW_ERR_PEER_LOST, "the peer has gone");
    if (got > 0) {
        struct tow_fault shortage = {0};
        pthread_rwlock_wrlock(&grantee->lock);
        status = handle(grantee, &message, fd, &shortage);
        pthread_rwlock_unlock(&grantee->lock);
        tow_close(&fd);
        if (shortage.status != TOW_OK)
            tow_copier_resume(&grantee->map, &shortage, TOW_RETRY_ELSEWHERE);
    }
    if (status == TOW_OK)
        status = ask_for_a_file(grantee);
    if (status == TOW_OK && grantee->hazards && !grantee->asking)
        resume(grantee, NULL, TOW_RETRY_NEVER);
    if (status != TOW_OK || got > 0)
        return status;
    status = tow_process_await(&grantee->task, grantee->fd, grantee->process);
    return status == TOW_OK ? TOW_PENDING : status;
}

static tow_status dial(struct tow_grantee *grantee)
{
    tow_status status = TOW_OK;
    int fd = -1;
    if (!grantee->dialer) {
        grantee->dialled_at = tow_now();
        status = tow_dialer_create(grantee->services, grantee->target, TOW_FOR_GRANTS, 0,
                                   &grantee->dialer);
    }
    if (status == TOW_OK)
        status = tow_dialer_step(grantee->dialer, &grantee->task, &fd);
    if (status == TOW_OK) {
        tow_dialer_destroy(&grantee->dialer, &grantee->task);
        grantee->fd = fd;
        grantee->process = tow_process_open(fd);
    }
    return status;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_grantee *grantee = TOW_CONTAINER(task, struct tow_grantee, task);
    tow_status status = TOW_PENDING;
    if (grantee->closing)
        status = tow_fail(TOW_ERR_CLOSED, "the connection was closed");
    else if (grantee->fd >= 0)
        status = converse(grantee);
    else if (grantee->wanted)
        status = dial(grantee);
    if (status < 0)
        fail(grantee, status);
    return status == TOW_OK ? TOW_STEP_BUSY : TOW_STEP_IDLE;
}

tow_status tow_grantee_init(struct tow_grantee *grantee, struct tow_services *services,
                            struct tow_ref *owner, struct tow_target *target, tow_copy_chunk map,
                            tow_copy_chunk cma)
{
    *grantee =
        (struct tow_grantee){.services = services, .target = target, .fd = -1, .process = -1};
    tow_task_init(&grantee->task, services->loop, owner, step, NULL);
    tow_rwlock_init(&grantee->lock);
    tow_status status = tow_copier_init(&grantee->map, services, owner, map);
    return tow_copier_init(&grantee->cma, services, owner, cma) == TOW_OK ? status
                                                                          : TOW_ERR_NO_MEMORY;
}

void tow_grantee_disconnect(struct tow_grantee *grantee)
{
    grantee->closing = true;
    tow_task_wake(&grantee->task);
}

void tow_grantee_destroy(struct tow_grantee *grantee)
{
    tear_down(grantee, NULL);
    free(grantee->views);
    free(grantee->wishes);
    tow_copier_destroy(&grantee->map);
    tow_copier_destroy(&grantee->cma);
    pthread_rwlock_destroy(&grantee->lock);
}

static unsigned take_hazard(struct tow_grantee *grantee)
{
    unsigned rounds = 0;
    for (uint64_t taken = grantee->taken_hazards;; taken = grantee->taken_hazards) {
        uint64_t lowest_free = ~taken & (taken + 1);
        if (!lowest_free)
            tow_backoff(&rounds);
        else if (atomic_compare_exchange_weak(&grantee->taken_hazards, &taken, taken | lowest_free))
            return (unsigned)__builtin_ctzll(lowest_free);
    }
}

static uint32_t slot_of(const struct tow_piece *piece)
{
    return ((const struct tow_shm_key *)piece->region->keys[TOW_SHM_ID])->slot;
}

/* Checks the fence and the grant of each of the chunk's regions. The hazard must be published. */
static tow_status check_grants(const struct tow_grantee *grantee, struct tow_chunk *chunk)
{
    uint64_t fence = grantee->hazards->fence;
    if (chunk->count && tow_fence_stops(fence, chunk->after_fence)) {
        int64_t at = (int64_t)(grantee->hazards->fenced_at + grantee->clock_lead);
        chunk->fence = (struct tow_fence){fence, at < 0 ? 0 : tow_min((uint64_t)at, tow_now())};
        return tow_fail_fenced();
    }
    unsigned denial = chunk->direction == TOW_WRITE ? TOW_NO_WRITE : TOW_NO_READ;
    for (size_t i = 0; i < chunk->count; i++) {
        const struct tow_piece *piece = &chunk->pieces[i];
        if (i && piece->region == piece[-1].region)
            continue;
        uint64_t grant = grantee->grants->regions[slot_of(piece)];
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

tow_status tow_grantee_enter(struct tow_grantee *grantee, struct tow_chunk *chunk, unsigned *hazard)
{
    pthread_rwlock_rdlock(&grantee->lock);
    if (!grantee->hazards) {
        grantee->wanted = true;
        pthread_rwlock_unlock(&grantee->lock);
        tow_task_wake(&grantee->task);
        return TOW_PENDING;
    }
    uint32_t lowest = TOW_REGIONS_MAX, highest = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        if (i && chunk->pieces[i].region == chunk->pieces[i - 1].region)
            continue;
        lowest = (uint32_t)tow_min(lowest, slot_of(&chunk->pieces[i]));
        highest = (uint32_t)tow_max(highest, slot_of(&chunk->pieces[i]));
    }
    *hazard = take_hazard(grantee);
    for (unsigned used = grantee->hazards->used;
         used <= *hazard &&
         !atomic_compare_exchange_weak(&grantee->hazards->used, &used, *hazard + 1);) {
    }
    grantee->hazards->at[*hazard].value =
        tow_hazard_make(grantee->hazard_serial++, lowest, highest);
    tow_status status = check_grants(grantee, chunk);
    if (status == TOW_OK)
        return status;
    if (tow_grantee_check_alive(grantee) != TOW_OK) {
        chunk->retry = TOW_RETRY_NEVER;
        status = TOW_ERR_PEER_LOST;
    }
    tow_grantee_leave(grantee, *hazard);
    return status;
}

void tow_grantee_leave(struct tow_grantee *grantee, unsigned hazard)
{
    grantee->hazards->at[hazard].value = 0;
    grantee->taken_hazards &= ~(UINT64_C(1) << hazard);
    pthread_rwlock_unlock(&grantee->lock);
}

tow_status tow_grantee_check_alive(const struct tow_grantee *grantee)
{
    return tow_process_lives(grantee->fd, grantee->process)
               ? TOW_OK
               : tow_fail(TOW_ERR_PEER_LOST, "the peer has gone");
}

/* Adds a region's file to the wishes, if it needs mapping. Returns true if memory is short. */
static bool want_fails(const struct tow_region *region, const void *arg)
{
    struct tow_grantee *grantee = (struct tow_grantee *)arg;
    const struct tow_shm_key *key = region->keys[TOW_SHM_ID];
    if (!key || key->file_slot == TOW_NO_FILE ||
        grantee->grants->files[key->file_slot] != key->file_id)
        return false;
    size_t before = grantee->view_count;
    if (!tow_grow(&grantee->views, &grantee->view_count, (size_t)key->file_slot + 1,
                  sizeof(*grantee->views)))
        return true;
    for (size_t i = before; i < grantee->view_count; i++)
        grantee->views[i] = (struct tow_view){0};
    struct tow_view *view = &grantee->views[key->file_slot];
    if (view->id != key->file_id) {
        if (!tow_grow(&grantee->wishes, &grantee->wish_capacity, grantee->wish_count + 1,
                      sizeof(*grantee->wishes)))
            return true;
        grantee->wishes[grantee->wish_count++] = key->file_slot;
        drop_view(view);
        view->id = key->file_id;
        view->on_gpu = region->type == TOW_MEM_CUDA;
    }
    return false;
}

tow_status tow_grantee_want_files(struct tow_grantee *grantee, const struct tow_plan *plan)
{
    pthread_rwlock_wrlock(&grantee->lock);
    bool failed =
        grantee->hazards && tow_side_find(&plan->remote, plan->blocks, want_fails, grantee);
    grantee->wanted = true;
    pthread_rwlock_unlock(&grantee->lock);
    tow_task_wake(&grantee->task);
    return failed ? tow_fail_memory() : TOW_PENDING;
}
