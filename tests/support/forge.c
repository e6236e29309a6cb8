#include "support/forge.h"

#include "lists/envelope.h"
#include "support/place.h"

enum {
    SECRET_AT = 1 + 8,
    FIRST_PART_AT = SECRET_AT + SECRET_SIZE + 1 + 3 * 8 + 1 + 4,
    FLAGS_AT = sizeof(tow_block) + 1 + 8 + 8
};

struct fields {
    uint32_t name_crc;
    struct tow_reader connection, region;
};

static struct fields find_fields(tow_bytes blob)
{
    struct tow_reader in = tow_reader_of(blob.data, blob.size);
    struct fields fields;
    tow_envelope_enter(&in);
    struct tow_reader name = tow_field_get(&in, "Agent");
    fields.name_crc = tow_crc32c(tow_crc32c(0, name.data, name.size), "", 1);
    uint64_t connections = tow_field_get_u64(&in, "Conns");
    tow_field_get(&in, "t");
    fields.connection = tow_field_get(&in, "c");
    for (; connections > 1; connections--) {
        tow_field_get(&in, "t");
        tow_field_get(&in, "c");
    }
    const char *const between[] = {"", "nixlSecElms", "bknd", "nixlDList", "t", "n"};
    for (size_t i = 0; i < sizeof(between) / sizeof(*between); i++)
        tow_field_get(&in, between[i]);
    fields.region = tow_field_get(&in, "");
    assert_false(in.failed);
    return fields;
}

static void reseal(struct tow_reader field, uint32_t seed)
{
    uint32_t crc = tow_crc32c(seed, field.data, field.size - sizeof(crc));
    memcpy((uint8_t *)field.data + field.size - sizeof(crc), &crc, sizeof(crc));
}

const uint8_t *forge_find_secret(tow_bytes blob)
{
    return find_fields(blob).connection.data + SECRET_AT;
}

void forge_wrong_secret(tow_bytes blob)
{
    struct fields fields = find_fields(blob);
    ((uint8_t *)fields.connection.data)[SECRET_AT] ^= 1;
    reseal(fields.connection, fields.name_crc);
}

void forge_protection(tow_bytes blob, uint8_t protection)
{
    struct fields fields = find_fields(blob);
    ((uint8_t *)fields.connection.data)[FIRST_PART_AT] = protection;
    reseal(fields.connection, fields.name_crc);
}

void forge_region(tow_bytes blob, uint64_t place, uint64_t length)
{
    tow_block block = place_block(place, length);
    struct fields fields = find_fields(blob);
    uint8_t *region = (uint8_t *)fields.region.data;
    memcpy(region, &block, sizeof(block));
    region[FLAGS_AT] &= (uint8_t) ~(1 | 8);
    reseal(fields.region,
           tow_crc32c(fields.name_crc, &(uint32_t){place_type(place)}, sizeof(uint32_t)));
}
