#include "backends/tcp/checksum.h"

#include "base/crc.h"
#include "base/error.h"

struct head {
    uint16_t size;
    uint16_t inverse; /* a damaged size would have the reader wait for bytes that never come */
    uint32_t crc;     /* of all payload so far, so that a lost or repeated record shows too */
};

struct checksum {
    struct tow_records records;
    uint32_t sent, received;
    size_t summed; /* how many bytes of the next record's payload `received` covers already */
};

static struct checksum *checksum_of(struct tow_records *records)
{
    return TOW_CONTAINER(records, struct checksum, records);
}

/* It sums the copy rather than the source, which may change while it is read. A record ends where a
 * page or a block does, so that the receiver seldom has part of a cache line to store. */
static int wrap(struct tow_records *records, struct tow_cursor *from)
{
    struct checksum *checksum = checksum_of(records);
    char *record = (char *)records->out.data + records->out.end;
    size_t size = 0;
    for (struct iovec piece = tow_cursor_peek(from), next;
         piece.iov_len && size + piece.iov_len <= TOW_RECORD_BYTES; piece = next) {
        char *to = record + sizeof(struct head) + size;
        tow_cursor_skip(from, piece.iov_len);
        next = tow_cursor_peek(from);
        struct tow_summed_move job = {{to, piece.iov_base, piece.iov_len}, to, next.iov_base};
        checksum->sent = tow_crc32c_moving(checksum->sent, &job);
        size += piece.iov_len;
    }
    struct head head = {(uint16_t)size, (uint16_t)~size, checksum->sent};
    memcpy(record, &head, sizeof(head));
    records->out.end += sizeof(head) + size;
    return 1;
}

/* Reports damage to the other end by sending a head of zeros, which fails its check too. */
static int complain(struct tow_records *records)
{
    tow_records_put(records, &(struct head){0}, sizeof(struct head));
    return -EBADMSG;
}

/* Looks at the next record in `in`. Returns 1 if all of it is there, 0 if not, or -EBADMSG. */
static int peek(const struct tow_records *records, struct head *head, struct tow_reader *payload)
{
    const struct tow_spool *in = &records->in;
    struct tow_reader rest = tow_reader_of(in->data + in->begin, in->end - in->begin);
    tow_get(&rest, head, sizeof(*head));
    if (rest.failed)
        return 0;
    if ((head->size ^ head->inverse) != UINT16_MAX || head->size > TOW_RECORD_BYTES)
        return -EBADMSG;
    *payload = tow_get_part(&rest, head->size);
    return !payload->failed;
}

static int unwrap(struct tow_records *records, uint8_t *scratch)
{
    struct checksum *checksum = checksum_of(records);
    struct head head;
    struct tow_reader payload;
    int result = peek(records, &head, &payload);
    if (result <= 0)
        return result ? complain(records) : 0;
    checksum->received = tow_crc32c(checksum->received, payload.data + checksum->summed,
                                    payload.size - checksum->summed);
    checksum->summed = 0;
    if (checksum->received != head.crc)
        return complain(records);
    records->in.begin += sizeof(head) + payload.size;
    records->payload = payload;
    return 1;
}

/* While the bytes of a checked record go to memory, those of the next are summed. */
static void hand_on(struct tow_records *records, struct tow_cursor *to, bool streaming)
{
    struct checksum *checksum = checksum_of(records);
    struct tow_reader *payload = &records->payload, next = {0};
    if (peek(records, &(struct head){0}, &next) <= 0)
        next.size = 0;
    for (struct iovec piece; payload->size && (piece = tow_cursor_peek(to)).iov_len;) {
        size_t size = tow_min(piece.iov_len, payload->size);
        struct tow_summed_move job = {
            {piece.iov_base, (const char *)tow_get_part(payload, size).data, size},
            .streaming = streaming};
        /* The copy always sums some bytes. If too little of the next record is left, it sums the
         * bytes that it moves, and that result is dropped. */
        bool sums = next.size - checksum->summed >= size;
        job.summed = sums ? (const char *)next.data + checksum->summed : job.move.from;
        uint32_t crc = tow_crc32c_moving(checksum->received, &job);
        if (sums) {
            checksum->received = crc;
            checksum->summed += size;
        }
        tow_cursor_skip(to, size);
    }
}

static void destroy(struct tow_records *records)
{
    free(checksum_of(records));
}

tow_status tow_checksum_open(int fd, struct tow_records **records)
{
    static const struct tow_wrapping wrapping = {NULL, wrap, unwrap, hand_on, destroy};
    struct checksum *checksum = calloc(1, sizeof(*checksum));
    if (!checksum)
        return tow_fail_memory();
    tow_records_init(&checksum->records, &wrapping, fd);
    *records = &checksum->records;
    return TOW_OK;
}
