#include "engines/wire/dialer.h"

#include "base/os.h"
#include "base/patience.h"
#include "engines/wire/call.h"

/* An attempt is a call to one address, and a round makes an attempt at each address. The first
 * STAGGERED addresses each get a head start of STAGGER_NS. The rest are tried in waves, which come
 * more slowly in each round so that a distant peer has time to answer. */
#define STAGGER_NS (200 * TOW_MS)
#define WAVE_NS (25 * TOW_MS)

/* The next round starts after RETRY_NS if every address has failed, and after at most REDIAL_NS if
 * some are silent. TCP would repeat a lost SYN too, but ever more rarely. */
#define RETRY_NS (100 * TOW_MS)
#define REDIAL_NS (1000 * TOW_MS)

/* After a refusal that seems final, the other addresses get this long to answer, since the refusal
 * could come from an impostor. That time is called the appeal. */
#define APPEAL_NS (1000 * TOW_MS)

#define SLOW_NS (3000 * TOW_MS)

#define ADDRESS_CURE "check the firewall and the routes, and the peer's TOW_BIND and TOW_ADVERTISE"

/* The target may have given up on a handshake that is older than this. */
#define STALE_NS (TOW_HANDSHAKE_LEAST_NS / 2)

enum {
    STAGGERED = 4,
    WAVE = 16,
    ATTEMPTS_MAX = 2 * STAGGERED + 2 * WAVE
};

/* What a failure says about the target, from least to most. */
enum weight {
    NOTHING_YET,
    BESIDE_THE_POINT, /* the address may well be another host's */
    PASSING,          /* the network may mend */
    REFUSED,
    SHORTAGE,
    DENIED
};

struct attempt {
    struct tow_call call;
    enum tow_standing standing;
    unsigned round;
    bool is_kept; /* no later attempt takes its place, so a slow answer still counts */
    uint64_t started_at;
};

struct tow_dialer {
    struct tow_target *target;
    struct tow_hello hello;
    struct tow_patience patience;
    uint64_t redial_ns, created_at, stepped_at;

    /* The current round, and the edition of the address book that it goes through. */
    unsigned round, edition;
    size_t next;
    bool tried_all;
    uint64_t started_at; /* of the last attempt */
    enum weight weight;  /* of `fault` */
    struct tow_fault fault;
    uint64_t final_at; /* when the appeal against `fault` ends, or TOW_NEVER */

    size_t slots;
    struct attempt attempts[];
};

void tow_target_init(struct tow_target *target, const struct tow_identity *peer, int socket_type)
{
    tow_text_copy(target->name, sizeof(target->name), peer->name);
    target->incarnation = peer->incarnation;
    memcpy(target->secret, peer->secret, sizeof(target->secret));
    target->is_scoped = peer->is_scoped;
    target->socket_type = socket_type;
}

static void begin_round(struct tow_dialer *dialer, unsigned round)
{
    dialer->round = round;
    dialer->edition = dialer->target->book ? dialer->target->book->edition : 0;
    dialer->next = 0;
    dialer->tried_all = false;
    dialer->weight = NOTHING_YET;
    dialer->final_at = TOW_NEVER;
}

tow_status tow_dialer_create(const struct tow_services *services, struct tow_target *target,
                             enum tow_purpose purpose, uint64_t generation, struct tow_dialer **out)
{
    size_t slots = target->book ? ATTEMPTS_MAX : tow_max(target->addresses.count, 1);
    struct tow_dialer *dialer = calloc(1, sizeof(*dialer) + slots * sizeof(struct attempt));
    if (!dialer)
        return tow_fail_memory();
    uint64_t timeout = services->settings->timeout_ns;
    dialer->target = target;
    dialer->created_at = dialer->stepped_at = tow_now();
    dialer->patience = tow_patience_start(2 * timeout, dialer->stepped_at);
    dialer->redial_ns = tow_min(tow_max(timeout / 4, STAGGER_NS), REDIAL_NS);
    for (; dialer->slots < slots; dialer->slots++)
        dialer->attempts[dialer->slots].call.fd = -1;
    begin_round(dialer, 0);
    dialer->hello = (struct tow_hello){.magic = TOW_HELLO_MAGIC,
                                       .target = target->incarnation,
                                       .initiator = services->identity.incarnation,
                                       .generation = generation,
                                       .purpose = (uint8_t)purpose,
                                       .is_scoped = target->is_scoped};
    tow_text_copy(dialer->hello.name, sizeof(dialer->hello.name), services->identity.name);
    *out = dialer;
    return tow_random(dialer->hello.nonce, sizeof(dialer->hello.nonce));
}

void tow_dialer_set_lane(struct tow_dialer *dialer, size_t number, uint16_t link,
                         uint32_t link_generation)
{
    dialer->hello.lane = (uint8_t)(number + 1);
    dialer->hello.link = link;
    dialer->hello.link_generation = link_generation;
}

/* EAGAIN is a Unix socket's full backlog, and EINVAL a route into a black hole. */
static bool may_pass(int error)
{
    return error == ENETUNREACH || error == EHOSTUNREACH || error == ENETDOWN ||
           error == EHOSTDOWN || error == ENONET || error == ETIMEDOUT || error == EADDRNOTAVAIL ||
           error == EAGAIN || error == EINVAL;
}

static enum weight weigh(const struct tow_dialer *dialer, const struct attempt *attempt,
                         tow_status status, uint64_t now)
{
    const struct tow_call *call = &attempt->call;
    if (may_pass(call->error) || (call->error && now > attempt->started_at + STALE_NS))
        return PASSING;
    if (status != TOW_ERR_PEER_LOST)
        return status == TOW_ERR_DENIED ? DENIED : SHORTAGE;
    /* Many hosts have the same private addresses, such as that of Docker's bridge. */
    bool is_ours = call->is_near && dialer->target->is_elsewhere;
    bool is_usable = call->error != EAFNOSUPPORT;
    return attempt->standing != TOW_DOUBTFUL && !is_ours && is_usable ? REFUSED : BESIDE_THE_POINT;
}

static void note_failure(struct tow_dialer *dialer, const struct attempt *attempt,
                         tow_status status, uint64_t now)
{
    enum weight weight = weigh(dialer, attempt, status, now);
    bool answered = attempt->call.challenge.target == dialer->target->incarnation;
    if (weight >= REFUSED && (answered || (weight == REFUSED && attempt->standing == TOW_PROVEN)))
        dialer->final_at = tow_min(dialer->final_at, now + APPEAL_NS);
    if (weight <= dialer->weight)
        return;
    dialer->weight = weight;
    dialer->fault.status = TOW_OK;
    tow_fault_keep(&dialer->fault, status);
}

static bool is_open(const struct attempt *attempt)
{
    return attempt->call.fd >= 0;
}

static bool is_waiting(const struct tow_dialer *dialer)
{
    bool any = false;
    for (size_t i = 0; i < dialer->slots; i++)
        any |= is_open(&dialer->attempts[i]);
    return any;
}

/* Advances one attempt, and returns whether it has passed the handshake. */
static bool advance(struct tow_dialer *dialer, struct tow_task *task, struct attempt *attempt,
                    uint64_t now)
{
    if (!is_open(attempt))
        return false;
    tow_status status = tow_call_advance(&attempt->call, dialer->target, task);
    if (status < 0)
        note_failure(dialer, attempt, status, now);
    return status == TOW_OK;
}

/* Whether to replace a silent attempt of an earlier round. If the host has acknowledged the hello,
 * its process is probably just slow. The link may have failed just then, though, so such an attempt
 * is still replaced in every fourth round. */
static bool is_worth_repeating(const struct tow_dialer *dialer, const struct attempt *attempt)
{
    const struct tow_call *call = &attempt->call;
    if (!dialer->target->book || attempt->round == dialer->round)
        return false;
    return call->phase == TOW_SEND_HELLO || dialer->round % 4 == 0 || tow_socket_backlog(call->fd);
}

/* Frees a slot for an attempt at `address`. Returns NULL if an attempt under way will do. */
static struct attempt *make_room(struct tow_dialer *dialer, struct tow_task *task,
                                 const struct tow_address *address)
{
    struct attempt *same = NULL, *unused = NULL, *oldest = NULL;
    for (struct attempt *one = dialer->attempts; one < dialer->attempts + dialer->slots; one++) {
        bool matches = is_open(one) && tow_address_equal(&one->call.address, address);
        if (matches && !is_worth_repeating(dialer, one))
            return NULL;
        if (!is_open(one))
            unused = one;
        else if (!one->is_kept && matches)
            same = one;
        else if (!one->is_kept && (!oldest || one->started_at < oldest->started_at))
            oldest = one;
    }
    struct attempt *slot = same ? same : unused ? unused : oldest;
    if (slot)
        tow_task_close_fd(task, &slot->call.fd);
    return slot;
}

static bool take_address(struct tow_dialer *dialer, struct tow_address *address,
                         enum tow_standing *standing)
{
    const struct tow_target *target = dialer->target;
    if (target->book)
        return tow_address_book_get(target->book, dialer->next, address, standing);
    *address = target->addresses.at[dialer->next % TOW_ADDRESSES_MAX];
    *standing = TOW_LISTED;
    return dialer->next < target->addresses.count;
}

/* Goes on to the round's next address. Returns the new attempt, or NULL if it has started none. */
static struct attempt *start_next(struct tow_dialer *dialer, struct tow_task *task, uint64_t now)
{
    struct tow_address address;
    enum tow_standing standing;
    dialer->tried_all = !take_address(dialer, &address, &standing);
    if (dialer->tried_all)
        return NULL;
    dialer->next++;
    dialer->started_at = now;
    struct attempt *attempt = make_room(dialer, task, &address);
    if (!attempt)
        return NULL;
    *attempt = (struct attempt){.standing = standing,
                                .round = dialer->round,
                                .is_kept = dialer->round == 0 && dialer->next <= STAGGERED,
                                .started_at = now};
    tow_status status = tow_call_start(&attempt->call, dialer->target, &address, &dialer->hello);
    if (status != TOW_OK)
        note_failure(dialer, attempt, status, now);
    return attempt;
}

/* When the next attempt is due or, once every address has been tried, the next round. */
static uint64_t next_at(const struct tow_dialer *dialer)
{
    bool waiting = is_waiting(dialer);
    if (dialer->tried_all && dialer->final_at != TOW_NEVER)
        return tow_max(dialer->final_at, dialer->started_at + STAGGER_NS);
    if (dialer->tried_all)
        return dialer->started_at +
               (waiting ? dialer->redial_ns : RETRY_NS + dialer->next * TOW_MS);
    if (!waiting || dialer->next == 0)
        return 0;
    if (dialer->next < STAGGERED)
        return dialer->started_at + STAGGER_NS;
    bool ends_wave = (dialer->next - STAGGERED) % WAVE == 0;
    return ends_wave ? dialer->started_at + (WAVE_NS << tow_min(dialer->round, 3)) : 0;
}

static void close_attempts(struct tow_dialer *dialer, struct tow_task *task)
{
    for (size_t i = 0; i < dialer->slots; i++)
        tow_task_close_fd(task, &dialer->attempts[i].call.fd);
}

/* Whether the address book has changed during the round, which may then have skipped an address.
 * That can happen even within one step. */
static bool is_outdated(const struct tow_dialer *dialer)
{
    const struct tow_address_book *book = dialer->target->book;
    return book && book->edition != dialer->edition;
}

static bool has_failed(const struct tow_dialer *dialer, uint64_t now)
{
    if (!dialer->tried_all || is_outdated(dialer))
        return false;
    if (!is_waiting(dialer))
        return dialer->weight != PASSING;
    return dialer->final_at != TOW_NEVER && now >= next_at(dialer);
}

/* Returns the attempt on which the target has proved itself, if any. */
static struct attempt *try_addresses(struct tow_dialer *dialer, struct tow_task *task, uint64_t now)
{
    for (size_t i = 0; i < dialer->slots; i++) {
        if (advance(dialer, task, &dialer->attempts[i], now))
            return &dialer->attempts[i];
    }
    if (dialer->tried_all && !has_failed(dialer, now) && now >= next_at(dialer))
        begin_round(dialer, dialer->round + 1);
    while (!dialer->tried_all && now >= next_at(dialer)) {
        struct attempt *attempt = start_next(dialer, task, now);
        if (attempt && advance(dialer, task, attempt, now))
            return attempt;
    }
    return NULL;
}

tow_status tow_dialer_step(struct tow_dialer *dialer, struct tow_task *task, int *fd)
{
    struct tow_address_book *book = dialer->target->book;
    uint64_t now = tow_now();
    /* After a pause of this process, the target may be about to hang up on any open attempt. */
    if (now > dialer->stepped_at + STALE_NS) {
        close_attempts(dialer, task);
        begin_round(dialer, 0);
    } else if (is_outdated(dialer)) {
        begin_round(dialer, dialer->round + 1);
    }
    dialer->stepped_at = now;
    struct attempt *attempt = try_addresses(dialer, task, now);
    if (attempt) {
        if (book)
            tow_address_book_prove(book, &attempt->call.address);
        dialer->hello = attempt->call.hello;
        *fd = attempt->call.fd;
        attempt->call.fd = -1;
        return TOW_OK;
    }
    if (has_failed(dialer, now) && dialer->fault.status == TOW_OK)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer has no address");
    if (has_failed(dialer, now))
        return tow_fault_raise(&dialer->fault);
    if (tow_patience_spent(&dialer->patience, now))
        return tow_fail(TOW_ERR_TIMEOUT, "the peer did not answer within the timeout");
    uint64_t look_at = tow_min(tow_patience_next(&dialer->patience), now + REDIAL_NS);
    tow_task_wake_at(task, tow_min(next_at(dialer), look_at));
    return TOW_PENDING;
}

const struct tow_hello *tow_dialer_hello(const struct tow_dialer *dialer)
{
    return &dialer->hello;
}

bool tow_dialer_is_slow(const struct tow_dialer *dialer)
{
    return dialer->stepped_at > dialer->created_at + SLOW_NS;
}

/* The open attempt that has come furthest, or NULL. */
static const struct tow_call *furthest_call(const struct tow_dialer *dialer)
{
    const struct attempt *best = NULL;
    for (const struct attempt *one = dialer->attempts; one < dialer->attempts + dialer->slots;
         one++) {
        if (is_open(one) && (!best || tow_compare({one->call.phase, best->call.phase},
                                                  {best->started_at, one->started_at}) > 0))
            best = one;
    }
    return best ? &best->call : NULL;
}

void tow_dialer_explain(const struct tow_dialer *dialer)
{
    const struct tow_call *call = furthest_call(dialer);
    const char *failure = dialer->fault.message;
    char address[TOW_ADDRESS_TEXT];
    if (!call)
        tow_set_error("%s%s", *failure ? failure : "the peer has not been tried yet",
                      *failure && dialer->target->book ? "; " ADDRESS_CURE : "");
    else if (call->phase != TOW_SEND_HELLO)
        tow_set_error("%s takes the connection, but the peer's process does not answer; it may be "
                      "stopped or starved of CPU%s%s",
                      tow_address_text(&call->address, address), *failure ? "; also " : "",
                      failure);
    else
        tow_set_error("%s does not answer; " ADDRESS_CURE "%s%s",
                      tow_address_text(&call->address, address), *failure ? "; also " : "",
                      failure);
}

void tow_dialer_destroy(struct tow_dialer **dialer, struct tow_task *task)
{
    if (!*dialer)
        return;
    close_attempts(*dialer, task);
    if (task)
        tow_task_wake_at(task, TOW_NEVER);
    free(*dialer);
    *dialer = NULL;
}
