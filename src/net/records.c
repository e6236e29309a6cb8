#include "net/records.h"

#include "base/crc.h"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    WRAPPED_BYTES = TOW_RECORD_BYTES + TOW_RECORD_EXTRA,
    /* A burst may end with the rest of a block, and should still take one system call. */
    SPOOL_BYTES = (TOW_RECORDS_BURST / TOW_RECORD_BYTES + 4) * WRAPPED_BYTES,
    FEED_BYTES = SPOOL_BYTES / 2, /* what is received at once should stay in the cache */
    SPARES = 16,
    MOVES = 64,
    SMALL_PAGE = 4096
};

/* Buffers that streams have given up. A stream does so between any two requests, and the next
 * request must not pay for an allocation and its page faults. */
static _Atomic(uint8_t *) spares[SPARES];

/* Gives the spool a buffer if it has none. The buffer ends with the scratch space for unwrap(). */
static bool acquire(struct tow_spool *spool)
{
    for (size_t i = 0; !spool->data && i < SPARES; i++)
        spool->data = spares[i] ? atomic_exchange(&spares[i], NULL) : NULL;
    if (!spool->data)
        spool->data = malloc(SPOOL_BYTES + TOW_RECORD_BYTES);
    return spool->data;
}

/* Frees a buffer and returns its pages to the system. malloc would keep them, and as small
 * allocations split them the heap would keep growing. */
static void discard(uint8_t *data)
{
    size_t page = (size_t)getpagesize(), skip = -(uintptr_t)data % page;
    if (data)
        madvise(data + skip, (SPOOL_BYTES - skip) / page * page, MADV_DONTNEED);
    free(data);
}

static void release(struct tow_spool *spool)
{
    for (size_t i = 0; spool->data && i < SPARES; i++)
        spool->data = spares[i] ? spool->data : atomic_exchange(&spares[i], spool->data);
    discard(spool->data);
    *spool = (struct tow_spool){0};
}

static bool is_empty(const struct tow_spool *spool)
{
    return spool->begin == spool->end;
}

static bool has_more(struct tow_cursor *cursor)
{
    for (; cursor->count && cursor->offset == cursor->iov->iov_len; cursor->offset = 0) {
        cursor->iov++;
        cursor->count--;
    }
    return cursor->count;
}

/* Copies up to `size` bytes between the cursor and `flat`, and returns how many. */
static size_t copy(struct tow_cursor *cursor, char *flat, size_t size, bool gathers, bool streaming)
{
    size_t done = 0;
    while (done < size && has_more(cursor)) {
        struct tow_move moves[MOVES];
        size_t count = 0;
        while (count < MOVES && done < size && has_more(cursor)) {
            char *scattered = (char *)cursor->iov->iov_base + cursor->offset;
            size_t part = tow_min(size - done, cursor->iov->iov_len - cursor->offset);
            moves[count++] = gathers ? (struct tow_move){flat + done, scattered, part}
                                     : (struct tow_move){scattered, flat + done, part};
            cursor->offset += part;
            done += part;
        }
        tow_copy(moves, count, streaming);
    }
    cursor->moved += done;
    return done;
}

struct iovec tow_cursor_peek(struct tow_cursor *cursor)
{
    if (!has_more(cursor))
        return (struct iovec){0};
    char *next = (char *)cursor->iov->iov_base + cursor->offset;
    return (struct iovec){next, tow_min(cursor->iov->iov_len - cursor->offset,
                                        SMALL_PAGE - (uintptr_t)next % SMALL_PAGE)};
}

size_t tow_cursor_gather(struct tow_cursor *from, uint8_t *to)
{
    return copy(from, (char *)to, TOW_RECORD_BYTES, true, false);
}

void tow_records_init(struct tow_records *records, const struct tow_wrapping *wrapping, int fd)
{
    bool ready = !wrapping->shake_hands;
    *records = (struct tow_records){
        .wrapping = wrapping, .fd = fd, .established = ready, .starved = ready};
}

bool tow_records_put(struct tow_records *records, const void *bytes, size_t size)
{
    struct tow_spool *out = &records->out;
    if (!acquire(out) || size > SPOOL_BYTES - out->end)
        return false;
    memcpy(out->data + out->end, bytes, size);
    out->end += size;
    return true;
}

/* Sends what is in `out`. Like feed(), establish() and next_payload(), it returns 1 when done, 0 to
 * wait for the socket, or a negative errno. */
static int flush(struct tow_records *records)
{
    struct tow_spool *out = &records->out;
    if (is_empty(out))
        return 1;
    struct iovec rest = {out->data + out->begin, out->end - out->begin};
    ssize_t sent = tow_socket_note_sent(&records->use, tow_socket_send(records->fd, &rest, 1));
    if (sent < 0)
        return (int)sent;
    out->begin += (size_t)sent;
    if (!is_empty(out))
        return 0;
    out->begin = out->end = 0;
    return 1;
}

static int give_up(struct tow_records *records, int error)
{
    flush(records);
    return records->error = error;
}

static int feed(struct tow_records *records)
{
    struct tow_spool *in = &records->in;
    if (!records->starved)
        return 1;
    if (!acquire(in))
        return give_up(records, -ENOMEM);
    memmove(in->data, in->data + in->begin, in->end - in->begin);
    in->end -= in->begin;
    in->begin = 0;
    struct iovec room = {in->data + in->end, FEED_BYTES - in->end};
    ssize_t got =
        tow_socket_note_received(&records->use, tow_socket_receive(records->fd, &room, 1));
    if (got <= 0)
        return (int)got;
    in->end += (size_t)got;
    records->starved = false;
    return 1;
}

static int establish(struct tow_records *records)
{
    if (records->error)
        return records->error;
    while (!records->established) {
        int result = flush(records);
        result = result < 0 ? result : feed(records);
        if (result <= 0)
            return result;
        result = records->wrapping->shake_hands(records);
        if (result < 0)
            return give_up(records, result);
        records->established = result;
        records->starved = is_empty(&records->in);
    }
    return 1;
}

static int next_payload(struct tow_records *records)
{
    while (records->payload.size == 0) {
        int result = feed(records);
        if (result <= 0)
            return result;
        result = records->wrapping->unwrap(records, records->in.data + SPOOL_BYTES);
        if (result < 0)
            return give_up(records, result);
        records->starved = result == 0 || is_empty(&records->in);
    }
    return 1;
}

/* After a failed send, looks for the other end's report of a bad record, which gives the cause. */
static int explain(struct tow_records *records, int error)
{
    return error < 0 && next_payload(records) == -EBADMSG ? -EBADMSG : error;
}

ssize_t tow_records_send(struct tow_records *records, const struct iovec *iov, size_t count)
{
    int result = establish(records);
    result = result > 0 ? explain(records, flush(records)) : result;
    struct tow_cursor from = {iov, count};
    if (result <= 0 || !has_more(&from))
        return result < 0 ? result : 0;
    if (records->withheld) {
        records->withheld = false;
        return 1;
    }
    if (!acquire(&records->out))
        return give_up(records, -ENOMEM);
    tow_touch_pages(iov, count);
    while (has_more(&from) && records->out.end + WRAPPED_BYTES <= SPOOL_BYTES) {
        result = records->wrapping->wrap(records, &from);
        if (result < 0)
            return give_up(records, result);
    }
    /* The bytes are taken whatever the socket says, or a caller that tried again would send them
     * twice. A failure shows in the next call. */
    records->withheld = flush(records) <= 0;
    return (ssize_t)(from.moved - records->withheld);
}

ssize_t tow_records_receive(struct tow_records *records, const struct iovec *iov, size_t count,
                            bool streaming)
{
    struct tow_cursor to = {iov, count};
    int result = establish(records);
    /* The last bytes of a handshake may still be in `out`, and no caller knows to send them. If
     * sending fails, reading fails too. */
    if (result > 0 && !records->withheld)
        flush(records);
    while (result > 0 && has_more(&to) && (result = next_payload(records)) > 0) {
        struct tow_reader *payload = &records->payload;
        if (to.moved == 0 && streaming)
            tow_touch_pages(iov, count);
        if (records->wrapping->hand_on)
            records->wrapping->hand_on(records, &to, streaming);
        else
            tow_get_part(payload,
                         copy(&to, (char *)payload->data, payload->size, false, streaming));
    }
    if (streaming && to.moved)
        tow_copy_fence();
    return to.moved || result > 0 ? (ssize_t)to.moved : result;
}

bool tow_records_rest(struct tow_records *records, bool receiving, bool sending, uint32_t *events)
{
    if (!records->established) {
        receiving = true;
        sending = false;
    }
    if (records->error || (receiving && (records->payload.size || !records->starved)))
        return false;
    if (is_empty(&records->in) && records->payload.size == 0)
        release(&records->in);
    if (is_empty(&records->out))
        release(&records->out);
    *events = (receiving ? EPOLLIN : 0) | (sending || records->out.data ? EPOLLOUT : 0);
    return true;
}

void tow_records_destroy(struct tow_records *records)
{
    if (!records)
        return;
    release(&records->in);
    release(&records->out);
    records->wrapping->destroy(records);
}
