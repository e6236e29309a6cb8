#include "backends/tcp/checksum.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct head {
    uint16_t size;
    uint16_t inverse; /* a damaged size would have the reader wait for bytes that never come */
    uint32_t crc;     /* of all payload so far, so that a lost or repeated record shows too */
};

struct checksum {
    struct tow_records records;
    uint32_t sent, received;
};

static struct checksum *checksum_of(struct tow_records *records)
{
    return TOW_CONTAINER(records, struct checksum, records);
}

/* It sums the copy, since the source may change while it is read. */
static int wrap(struct tow_records *records, struct tow_cursor *from)
{
    struct checksum *checksum = checksum_of(records);
    uint8_t *record = records->out.data + records->out.end, *payload = record + sizeof(struct head);
    size_t size = tow_cursor_gather(from, payload);
    checksum->sent = tow_crc32c(checksum->sent, payload, size);
    struct head head = {(uint16_t)size, (uint16_t)~size, checksum->sent};
    memcpy(record, &head, sizeof(head));
    records->out.end += sizeof(head) + size;
    return 1;
}

/* A head of zeros is bad too, so the other end fails in the same way. */
static int complain(struct tow_records *records)
{
    tow_records_put(records, &(struct head){0}, sizeof(struct head));
    return -EBADMSG;
}

static int unwrap(struct tow_records *records, uint8_t *scratch)
{
    struct checksum *checksum = checksum_of(records);
    struct tow_spool *in = &records->in;
    struct tow_reader rest = tow_reader_of(in->data + in->begin, in->end - in->begin);
    struct head head;
    tow_get(&rest, &head, sizeof(head));
    if (rest.failed)
        return 0;
    if ((head.size ^ head.inverse) != UINT16_MAX || head.size > TOW_RECORD_BYTES)
        return complain(records);
    struct tow_reader payload = tow_get_part(&rest, head.size);
    if (payload.failed)
        return 0;
    checksum->received = tow_crc32c(checksum->received, payload.data, payload.size);
    if (checksum->received != head.crc)
        return complain(records);
    in->begin += sizeof(head) + payload.size;
    records->payload = payload;
    return 1;
}

static void destroy(struct tow_records *records)
{
    free(checksum_of(records));
}

tow_status tow_checksum_open(int fd, struct tow_records **records)
{
    static const struct tow_wrapping wrapping = {NULL, wrap, unwrap, destroy};
    struct checksum *checksum = calloc(1, sizeof(*checksum));
    if (!checksum)
        return tow_fail_memory();
    tow_records_init(&checksum->records, &wrapping, fd);
    *records = &checksum->records;
    return TOW_OK;
}
