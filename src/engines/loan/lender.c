#include "engines/loan/lender.h"

#include "base/log.h"
#include "base/os.h"
#include "engines/loan/beacon.h"
#include "engines/loan/line.h"

#include <sys/epoll.h>
#include <sys/socket.h>

/* A process that is killed may close its sockets this long before the driver stops its copies. */
#define LAST_COPY_NS (300 * TOW_MS)

struct loan {
    /* Under the lender's lock. */
    struct tow_chain node;    /* in its `loans` while the loan is out */
    uint64_t ordinal;         /* counts the lender's loans */
    uint64_t lowest, highest; /* among the serials of its regions */
    const char *borrower;

    struct tow_pages *mappings;
    size_t count;
    uint64_t bytes; /* 0 unless it is out */
    tow_direction direction;
};

enum standing {
    STRANGER, /* over TCP, until the borrower shows a beacon */
    SOUGHT,   /* the lender is looking for that beacon */
    WATCHED,  /* it has seen the beacon, which must go dark to end the loans of a lost line */
    LOCAL,    /* a Unix socket closes only when the borrower does */
    GONE      /* the line is lost, and the borrower can start no more copies */
};

/* The lender's state for one line. Only the loop holds a reference to it. */
struct account {
    struct tow_ref ref;
    struct tow_task task;
    struct tow_lender *lender;
    struct tow_loan_line *line; /* NULL once it is lost */
    bool has_hung_up;           /* the line stays only until the borrower closes its end */
    bool has_warned;
    uint64_t initiator;
    struct tow_served *served; /* NULL if the lender has no route */
    enum standing standing;
    uint64_t since; /* when it became SOUGHT or GONE, or lost its line */
    struct tow_beacon_watch watch;
    char name[TOW_NAME_MAX + 1];
    struct loan loans[TOW_LOANS];
};

void tow_lender_init(struct tow_lender *lender, struct tow_services *services,
                     const struct tow_stream_kind *kind, uint8_t domain, unsigned ways)
{
    *lender = (struct tow_lender){services, kind, domain, ways, PTHREAD_MUTEX_INITIALIZER};
    tow_chain_init(&lender->loans);
}

/* No import is write-only. */
uint32_t tow_lender_origin(const struct tow_lender *lender, const struct tow_region *region)
{
    unsigned ways = region->denies & TOW_NO_READ ? 0 : region->facts.exports & lender->ways;
    return ways ? (uint32_t)region->facts.device << 8 | ways : 0;
}

static void end_loan(struct tow_lender *lender, struct loan *loan)
{
    pthread_mutex_lock(&lender->lock);
    tow_chain_remove(&loan->node);
    pthread_mutex_unlock(&lender->lock);
    free(loan->mappings);
    loan->mappings = NULL;
    loan->count = 0;
    loan->bytes = 0;
}

/* With the regions held. On success `access` is the region that allows the span. */
static tow_status check_span(const struct tow_lender *lender, const struct tow_loan_span *span,
                             bool writes, struct tow_access *access)
{
    uint64_t end = span->address + span->length;
    if (access->region && span->serial == access->serial && span->address >= access->start &&
        end <= access->end && end > span->address)
        return TOW_OK;
    *access = (struct tow_access){TOW_MEM_CUDA, lender->domain, span->serial, span->address,
                                  end,          writes,         TOW_ANY_SCOPE};
    tow_status status = lender->services->check(lender->services, access);
    if (status == TOW_ERR_DENIED)
        return tow_fail(status, "the peer's block at %#lx is %s", span->address,
                        writes ? "read-only" : "not readable");
    if (status != TOW_OK)
        return tow_fail(status, "the peer no longer has the region of the block at %#lx",
                        span->address);
    if (!tow_lender_origin(lender, access->region))
        return tow_fail(TOW_ERR_UNSUPPORTED, "the peer does not lend the block at %#lx",
                        span->address);
    return TOW_OK;
}

/* With the regions held, so a deregistration or a fence either stops the loan or finds it. */
static tow_status grant(struct account *account, struct loan *loan, size_t spans)
{
    struct tow_lender *lender = account->lender;
    const struct tow_loan_message *ask = &account->line->in;
    struct tow_fence fence = lender->services->fence_of(lender->services, account->name);
    if (tow_fence_stops(fence.number, ask->header.fence)) {
        account->line->out.header.fence = fence.number;
        account->line->out.header.fence_age = tow_fence_age(fence);
        return tow_fail_fenced();
    }
    struct tow_access access = {0};
    loan->lowest = UINT64_MAX;
    loan->highest = 0;
    loan->direction = ask->header.writes ? TOW_WRITE : TOW_READ;
    for (size_t i = 0; i < spans; i++) {
        tow_status status = check_span(lender, &ask->spans[i], ask->header.writes, &access);
        if (status != TOW_OK)
            return status;
        loan->lowest = tow_min(loan->lowest, access.region->serial);
        loan->highest = tow_max(loan->highest, access.region->serial);
        loan->bytes += ask->spans[i].length;
    }
    pthread_mutex_lock(&lender->lock);
    loan->ordinal = ++lender->loans_made;
    tow_chain_append(&lender->loans, &loan->node);
    pthread_mutex_unlock(&lender->lock);
    return TOW_OK;
}

/* Adds the mappings of a span to those that are known, which stay in order. */
static tow_status add_mappings(const struct tow_loan_span *span, struct tow_pages *known,
                               size_t *count)
{
    for (uint64_t at = span->address; at < span->address + span->length;) {
        const struct tow_pages *holder = tow_mapping_at(known, *count, at);
        struct tow_pages found;
        if (holder) {
            at = holder->start + holder->size;
            continue;
        }
        if (!tow_gpu()->find_pages(at, &found))
            return tow_fail(TOW_ERR_IO, "the peer has unmapped its GPU memory at %#lx", at);
        if (*count == TOW_LOAN_MAPPINGS)
            return tow_fail(TOW_ERR_UNSUPPORTED,
                            "the peer's GPU memory is in too many small mappings");
        size_t place = tow_mappings_upto(known, *count, found.start);
        memmove(known + place + 1, known + place, ((*count)++ - place) * sizeof(*known));
        known[place] = found;
        at = found.start + found.size;
    }
    return TOW_OK;
}

/* The driver is asked only after the regions are released. */
static tow_status lend(struct account *account, struct loan *loan)
{
    struct tow_services *services = account->lender->services;
    const struct tow_loan_message *ask = &account->line->in;
    struct tow_loan_message *answer = &account->line->out;
    size_t spans = ask->header.size / sizeof(*ask->spans), count = 0;
    if (ask->header.left)
        services->dismiss(services, ask->header.left, account->initiator);
    services->hold_regions(services);
    tow_status status = grant(account, loan, spans);
    services->release_regions(services);
    for (size_t i = 0; status == TOW_OK && i < spans; i++)
        status = add_mappings(&ask->spans[i], answer->mappings, &count);
    if (status != TOW_OK || !count)
        return status;
    answer->header.size = (uint32_t)(count * sizeof(*loan->mappings));
    if (!(loan->mappings = malloc(answer->header.size)))
        return tow_fail(TOW_ERR_NO_MEMORY, "the peer is out of memory");
    memcpy(loan->mappings, answer->mappings, answer->header.size);
    loan->count = count;
    return TOW_OK;
}

static tow_status hand_out(struct account *account, const struct loan *loan)
{
    struct tow_loan_line *line = account->line;
    const struct tow_pages *pages =
        tow_mapping_at(loan->mappings, loan->count, line->in.header.address);
    if (!pages)
        return tow_fail(TOW_ERR_DENIED, "the peer has not lent %#lx", line->in.header.address);
    struct tow_pages_handle handle;
    tow_status status = tow_gpu()->export_pages(pages, account->lender->ways, &handle);
    if (status != TOW_OK)
        return tow_fail(status, "the peer cannot export it: %s", tow_last_error());
    line->out_fd = handle.fd;
    line->out.header.size = handle.fd < 0 ? sizeof(handle.fabric) : 0;
    memcpy(line->out.bytes, handle.fabric, sizeof(handle.fabric));
    return TOW_OK;
}

static tow_status confirm(const struct loan *loan)
{
    for (size_t i = 0; i < loan->count; i++) {
        struct tow_pages now;
        if (!tow_gpu()->find_pages(loan->mappings[i].start, &now) ||
            !tow_pages_equal(&now, &loan->mappings[i]))
            return tow_fail(TOW_ERR_IO,
                            "the peer has unmapped its GPU memory at %#lx during the transfer",
                            loan->mappings[i].start);
    }
    return TOW_OK;
}

static tow_status take_back(struct account *account, const struct loan *loan)
{
    tow_status status = confirm(loan);
    if (status == TOW_OK && account->served && account->line->in.header.copied)
        tow_count_up(&account->served->bytes[loan->direction], loan->bytes);
    return status;
}

static tow_status obey(struct account *account, uint8_t verb, struct loan *loan)
{
    if (verb == TOW_LOAN_FETCH)
        return hand_out(account, loan);
    tow_status status = verb == TOW_LOAN_RETURN ? take_back(account, loan) : TOW_OK;
    end_loan(account->lender, loan);
    if (verb == TOW_LOAN_ASK && (status = lend(account, loan)) != TOW_OK)
        end_loan(account->lender, loan);
    return status;
}

/* Sends the answer in the line's `out`, with this status and the last error. */
static tow_status reply(struct account *account, tow_status status)
{
    struct tow_loan_message *out = &account->line->out;
    out->header.status = status;
    if (status != TOW_OK) {
        tow_text_copy(out->bytes, sizeof(out->bytes), tow_last_error());
        out->header.size = (uint32_t)strlen(out->bytes);
    }
    return tow_loan_line_send(account->line);
}

/* A beacon that cannot be seen now could not tell later whether the borrower lives. */
static tow_status refuse_beacon(struct account *account)
{
    char text[TOW_ADDRESS_TEXT];
    account->standing = STRANGER;
    if (tow_lacks_descriptors(account->watch.error))
        return reply(account, tow_fail(TOW_ERR_NO_MEMORY, "the peer has no file descriptor free"));
    return reply(account,
                 tow_fail(TOW_ERR_UNSUPPORTED,
                          "the peer cannot connect back to %s; check TOW_BIND, firewalls and NAT",
                          tow_address_text(&account->watch.address, text)));
}

static tow_status seek_beacon(struct account *account)
{
    enum tow_sight sight = tow_beacon_look(&account->watch, &account->task);
    if (!account->since)
        account->since = tow_now();
    if (sight == TOW_UNSEEN && tow_now() - account->since < TOW_BEACON_PATIENCE_NS)
        return TOW_PENDING;
    tow_beacon_stop_looking(&account->watch, &account->task);
    if (sight != TOW_LIT)
        return refuse_beacon(account);
    account->standing = WATCHED;
    return reply(account, TOW_OK);
}

static bool is_well_formed(const struct account *account, const struct tow_loan_message *in)
{
    if (account->standing == STRANGER)
        return in->header.verb == TOW_LOAN_SHOW && in->header.size == sizeof(in->beacon) &&
               (in->beacon.any.sa_family == AF_INET || in->beacon.any.sa_family == AF_INET6);
    return in->header.verb >= TOW_LOAN_ASK && in->header.verb <= TOW_LOAN_RETURN &&
           in->header.number < TOW_LOANS && in->header.size <= sizeof(in->spans);
}

static tow_status answer(struct account *account)
{
    const struct tow_loan_message *in = &account->line->in;
    if (!is_well_formed(account, in))
        return tow_fail(TOW_ERR_BAD_DATA, "it sent a malformed message");
    account->line->out.header = (struct tow_loan_header){in->header.verb, in->header.number};
    if (account->standing != STRANGER)
        return reply(account, obey(account, in->header.verb, &account->loans[in->header.number]));
    if (!tow_beacon_aim(&account->watch, account->line->stream->fd, &in->beacon))
        return refuse_beacon(account);
    account->standing = SOUGHT;
    account->since = 0;
    return TOW_OK;
}

static bool has_loans(const struct account *account)
{
    for (size_t i = 0; i < TOW_LOANS; i++) {
        if (account->loans[i].count)
            return true;
    }
    return false;
}

/* A borrower closes its socket only when none of its copies runs. So a lender that has loans out
 * does not close first: on a Unix socket it would lose the one sign that they are over. */
static void hang_up(struct account *account, tow_status why)
{
    if (why != TOW_ERR_PEER_LOST)
        tow_log(TOW_LOG_WARN, "closed the connection from \"%.100s\": %s", account->name,
                tow_last_error());
    tow_beacon_stop_looking(&account->watch, &account->task);
    tow_close(&account->line->in_fd);
    tow_close(&account->line->out_fd);
    shutdown(account->line->stream->fd, SHUT_WR);
    account->has_hung_up = true;
}

/* Discards what the borrower still sends, and closes the line when its end or the network has. */
static enum tow_step await_close(struct account *account)
{
    struct tow_loan_line *line = account->line;
    struct iovec room = {&line->in, sizeof(line->in)};
    ssize_t got = has_loans(account) ? tow_socket_receive(line->stream->fd, &room, 1) : -1;
    if (got < 0) {
        tow_loan_line_close(&account->line, &account->task);
        account->since = tow_now();
        account->lender->services->connections--;
    }
    return got > 0 ? TOW_STEP_BUSY : TOW_STEP_IDLE;
}

static tow_status converse(struct account *account)
{
    tow_status status = tow_loan_line_flush(account->line);
    if (status == TOW_OK)
        status = account->line->unsent ? TOW_PENDING : tow_loan_line_receive(account->line);
    return status == TOW_OK ? answer(account) : status;
}

static enum tow_step step(struct tow_task *task)
{
    struct account *account = TOW_CONTAINER(task, struct account, task);
    if (!account->line)
        return TOW_STEP_IDLE;
    if (account->has_hung_up)
        return await_close(account);
    tow_status status = account->standing == SOUGHT ? seek_beacon(account) : converse(account);
    if (status < 0)
        hang_up(account, status);
    return status == TOW_PENDING ? TOW_STEP_POLL : TOW_STEP_BUSY;
}

static bool may_still_copy(struct account *account)
{
    if (account->standing != WATCHED ||
        tow_beacon_look(&account->watch, &account->task) == TOW_DARK)
        return false;
    if (!account->has_warned && tow_now() - account->since > TOW_BEACON_PATIENCE_NS) {
        char text[TOW_ADDRESS_TEXT];
        tow_log(TOW_LOG_WARN,
                "peer \"%.100s\" was lost inside a copy, so the memory stays in use until %s "
                "refuses connections",
                account->name, tow_address_text(&account->watch.address, text));
        account->has_warned = true;
    }
    return true;
}

/* The timer keeps the account, and with it the loans, until no copy can be running. */
static void outlast_loans(struct account *account)
{
    if (!has_loans(account) || may_still_copy(account))
        return;
    if (account->standing != GONE)
        account->since = tow_now();
    account->standing = GONE;
    uint64_t timeout = account->lender->services->settings->timeout_ns;
    uint64_t end = account->since + tow_min(LAST_COPY_NS, timeout / 4);
    tow_task_wake_at(&account->task, tow_now() < end ? end : TOW_NEVER);
}

static bool park(struct tow_task *task)
{
    struct account *account = TOW_CONTAINER(task, struct account, task);
    if (!account->line) {
        outlast_loans(account);
        return true;
    }
    if (account->has_hung_up) {
        if (tow_task_await_fd(task, account->line->stream->fd, EPOLLIN) != TOW_OK)
            tow_task_wake_at(task, tow_now() + 50 * TOW_MS);
        return true;
    }
    if (account->standing == SOUGHT)
        return true;
    tow_status status = tow_loan_line_park(account->line, task, !account->line->unsent);
    if (status < 0)
        hang_up(account, status);
    return status == TOW_PENDING;
}

static void destroy(struct tow_ref *ref)
{
    struct account *account = TOW_CONTAINER(ref, struct account, ref);
    for (size_t i = 0; i < TOW_LOANS; i++)
        end_loan(account->lender, &account->loans[i]);
    tow_beacon_stop_looking(&account->watch, NULL);
    tow_loan_line_close(&account->line, NULL);
    if (account->served)
        account->lender->services->close_served(account->served);
    free(account);
}

/* The driver's calls may be slow, so accounts run on the GPU loop. */
void tow_lender_serve(struct tow_lender *lender, int fd, const struct tow_hello *hello)
{
    struct tow_services *services = lender->services;
    struct tow_loop *loop;
    struct account *account = lender->ways ? calloc(1, sizeof(*account)) : NULL;
    if (!account || services->gpu_loop(services, &loop) != TOW_OK ||
        tow_loan_line_open(lender->kind, fd, hello, false, &account->line) != TOW_OK) {
        tow_close(&fd);
        free(account);
        return;
    }
    services->connections++;
    tow_ref_init(&account->ref, destroy);
    tow_task_init(&account->task, loop, &account->ref, step, park);
    account->lender = lender;
    account->standing = lender->kind ? STRANGER : LOCAL;
    account->watch.fd = -1;
    account->initiator = hello->initiator;
    if (lender->route)
        account->served = services->open_served(services, hello->name, lender->route);
    tow_text_copy(account->name, sizeof(account->name), hello->name);
    for (size_t i = 0; i < TOW_LOANS; i++) {
        tow_chain_init(&account->loans[i].node);
        account->loans[i].borrower = account->name;
    }
    tow_task_wake(&account->task);
    tow_ref_put(&account->ref);
}

/* The loans that a caller waits for: those to one name, or else those of some regions. */
struct awaited {
    const char *name;
    struct tow_region *const *regions;
    size_t count;
    uint64_t
        last_ordinal; /* later loans have been checked against the fence or the deregistration */
};

static bool is_awaited(const struct loan *loan, const struct awaited *awaited)
{
    if (loan->ordinal > awaited->last_ordinal)
        return false;
    for (size_t i = 0; i < awaited->count; i++) {
        const struct tow_region *region = awaited->regions[i];
        if (region->facts.exports && region->serial >= loan->lowest &&
            region->serial <= loan->highest)
            return true;
    }
    return awaited->name && strcmp(awaited->name, loan->borrower) == 0;
}

/* Under the lock. */
static const struct loan *find_awaited(const struct tow_lender *lender,
                                       const struct awaited *awaited)
{
    tow_chain_each (node, &lender->loans) {
        if (is_awaited(TOW_CONTAINER(node, struct loan, node), awaited))
            return TOW_CONTAINER(node, struct loan, node);
    }
    return NULL;
}

static tow_status await_loans(struct tow_lender *lender, struct awaited awaited, uint64_t deadline)
{
    pthread_mutex_lock(&lender->lock);
    awaited.last_ordinal = lender->loans_made;
    const struct loan *loan;
    for (unsigned rounds = 0; (loan = find_awaited(lender, &awaited)) && tow_now() < deadline;) {
        pthread_mutex_unlock(&lender->lock);
        tow_backoff(&rounds);
        pthread_mutex_lock(&lender->lock);
    }
    if (loan)
        tow_set_error(
            "peer \"%.100s\" is stuck inside a one-sided copy, so the memory is still in use",
            loan->borrower);
    pthread_mutex_unlock(&lender->lock);
    return loan ? TOW_ERR_TIMEOUT : TOW_OK;
}

tow_status tow_lender_drain(struct tow_lender *lender, struct tow_region *const *regions,
                            size_t count, uint64_t deadline)
{
    return await_loans(lender, (struct awaited){.regions = regions, .count = count}, deadline);
}

tow_status tow_lender_await_fence(struct tow_lender *lender, const char *name, uint64_t deadline)
{
    return await_loans(lender, (struct awaited){name}, deadline);
}
