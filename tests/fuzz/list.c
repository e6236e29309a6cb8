/* Serialised lists, in both forms of both encodings. Whatever loads must come out as it went in. */
#include "support/fuzz.h"

#include "nixl/model/pickled.h"

static bool load(unsigned how, const void *data, size_t size, tow_list **list)
{
    return how & 2 ? nx_list_unpack(data, size, how & 1, list) == NX_SUCCESS
                   : tow_list_deserialize(data, size, how & 1, list) == TOW_OK;
}

static tow_bytes dump(unsigned how, const tow_list *list)
{
    tow_bytes bytes = {0};
    require(how & 2 ? nx_list_pack(list, how & 1, &bytes) == NX_SUCCESS
                    : tow_list_serialize(list, how & 1, &bytes) == TOW_OK);
    return bytes;
}

/* Runs may be joined or left out as they load, so only the blocks must stay the same. */
static void check_runs(const void *data, size_t size)
{
    tow_list *list = NULL, *again = NULL;
    tow_bytes bytes = {0};
    if (tow_list_deserialize(data, size, TOW_LIST_RUNS, &list) != TOW_OK)
        return;
    require(tow_list_serialize(list, TOW_LIST_RUNS, &bytes) == TOW_OK && bytes.size <= size &&
            tow_list_deserialize(bytes.data, bytes.size, TOW_LIST_RUNS, &again) == TOW_OK &&
            tow_list_count(again) == tow_list_count(list));
    tow_bytes_free(&bytes);
    tow_list_destroy(list);
    tow_list_destroy(again);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    tow_list *list = NULL;
    require(tow_list_create(TOW_MEM_FILE, &list) == TOW_OK &&
            tow_list_add_stride(list, 4096, 16, 1, 32, 4) == TOW_OK &&
            tow_list_add_described(list, &(tow_block){0, 8, 2}, "rw:file", 7) == TOW_OK);
    for (unsigned how = 0; how < 4; how++) {
        tow_bytes bytes = dump(how, list);
        fuzz_seed(bytes.data, bytes.size);
        tow_bytes_free(&bytes);
    }
    tow_bytes runs = {0};
    require(tow_list_serialize(list, TOW_LIST_RUNS, &runs) == TOW_OK);
    fuzz_seed(runs.data, runs.size);
    tow_bytes_free(&runs);
    tow_list_destroy(list);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_runs(data, size);
    for (unsigned how = 0; how < 4; how++) {
        tow_list *list;
        if (!load(how, data, size, &list))
            continue;
        tow_bytes bytes = dump(how, list);
        require(bytes.size == size && memcmp(bytes.data, data, size) == 0);
        tow_bytes_free(&bytes);
        bool before, after;
        require(tow_list_overlaps(list, &before) == TOW_OK && tow_list_sort(list) == TOW_OK &&
                tow_list_is_sorted(list) && tow_list_overlaps(list, &after) == TOW_OK &&
                before == after);
        tow_list_destroy(list);
    }
    return 0;
}
