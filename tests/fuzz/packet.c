/* A reader's order for a packet of weights, and the delta in an owner's packet. Each input is taken
 * as both. */
#include "versions/packet.h"

#include "support/fuzz.h"

enum {
    ROWS = 24,
    COLUMNS = 160
};

static struct tow_snapshot snapshot;
static struct tow_tile piece;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static uint16_t values[ROWS * COLUMNS];
    tow_tensor tensors[] = {
        {"a", "uint16", 2, .data = values, .rank = 2, .shape = (uint64_t[]){ROWS, COLUMNS}},
        {"b", "three", 3, .data = values, .rank = 1, .shape = (uint64_t[]){7}},
        {"c", "uint8", 1, .data = values, .rank = 1, .shape = (uint64_t[]){0}}};
    static tow_tensors *set;
    require(tow_tensors_create(fuzz_agent("owner", "ring"), tensors, 3, NULL, &set) == TOW_OK);
    require(tow_snapshot_open(&snapshot, set, NULL) == TOW_OK);
    for (uint64_t base = 0; base < 4; base++) {
        for (size_t i = 0; i < TOW_COUNT(values); i += (size_t[]){1, 1, 5, 300}[base])
            values[i]++;
        require(tow_snapshot_refresh(&snapshot, set, base) == TOW_OK);
    }
    const struct tow_entry *entry = snapshot.set->catalog.entries;
    tow_piece_of(&piece, &(struct tow_box){2, {2, 8}, {20, 100}}, entry, entry);
    struct tow_writer order = {0};
    tow_bytes packet;
    tow_packet_order(&order, &piece, snapshot.set);
    require(tow_packet_make(&snapshot, tow_reader_of(order.data, order.size), 1, &packet));
    fuzz_seed(order.data, order.size);
    fuzz_seed((char *)packet.data + sizeof(uint64_t), packet.size - sizeof(uint64_t));
    free(order.data);
    free(packet.data);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (size_t age = 1; age <= snapshot.era_count; age++) {
        tow_bytes packet;
        if (tow_packet_make(&snapshot, tow_reader_of(data, size), age, &packet))
            require(packet.size >= sizeof(uint64_t) && packet.size <= TOW_BATCH_SIZE / 2);
        free(packet.data);
    }
    char *packed = malloc(tow_piece_bytes(&piece));
    struct tow_reader delta = tow_reader_of(data, size);
    tow_packet_apply(&delta, &piece, packed);
    require(delta.failed || delta.size < size);
    free(packed);
    return 0;
}
