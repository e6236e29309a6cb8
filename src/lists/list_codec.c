/* Lists as bytes: in the bincode encoding of the nixl-sys crate, or as runs. */
#include "lists/list.h"

#include "base/codec.h"
#include "base/error.h"

static tow_status check_form(tow_list_form form)
{
    if (form == TOW_LIST_TRANSFER || form == TOW_LIST_REGISTRATION || form == TOW_LIST_RUNS)
        return TOW_OK;
    return tow_fail(TOW_ERR_INVALID, "%d is not a form of list", (int)form);
}

static void put_blocks(struct tow_writer *out, const tow_list *list, tow_list_form form)
{
    size_t hint = 0;
    tow_put_u64(out, list->runs->blocks);
    for (uint32_t i = 0; !out->failed && i < list->runs->blocks; i++) {
        tow_block block = tow_runs_block(list->runs, i, &hint);
        tow_put(out, &block, sizeof(block));
        if (form == TOW_LIST_REGISTRATION) {
            tow_bytes metadata = tow_list_metadata_of(list, i);
            tow_put_u64(out, metadata.size);
            tow_put(out, metadata.data, metadata.size);
        }
    }
}

static void put_runs(struct tow_writer *out, const struct tow_runs *runs)
{
    tow_put_u64(out, runs->count);
    for (size_t i = 0; i < runs->count; i++) {
        const struct tow_run *run = &runs->at[i];
        uint64_t row[] = {run->address, run->length, run->device, run->stride, run->count};
        tow_put(out, row, sizeof(row));
    }
}

tow_status tow_list_serialize(const tow_list *list, tow_list_form form, tow_bytes *bytes)
{
    if (!list || !bytes)
        return tow_fail_null();
    if (check_form(form) != TOW_OK)
        return TOW_ERR_INVALID;
    struct tow_writer out = {0};
    tow_list_lock(list);
    tow_put_u32(&out, list->type);
    if (form == TOW_LIST_RUNS)
        put_runs(&out, list->runs);
    else
        put_blocks(&out, list, form);
    tow_list_unlock(list);
    return tow_writer_finish(&out, TOW_OK, bytes);
}

/* One block, or one run. */
static tow_status get_entry(struct tow_reader *in, tow_list_form form, tow_list *list)
{
    tow_block block;
    tow_get(in, &block, sizeof(block));
    if (form == TOW_LIST_RUNS) {
        uint64_t stride = tow_get_u64(in), count = tow_get_u64(in);
        return tow_list_add_stride(list, block.address, block.length, block.device, stride, count);
    }
    struct tow_reader metadata =
        tow_get_part(in, form == TOW_LIST_REGISTRATION ? tow_get_u64(in) : 0);
    return tow_list_add_described(list, &block, metadata.data, metadata.size);
}

tow_status tow_list_deserialize(const void *bytes, size_t size, tow_list_form form, tow_list **out)
{
    if (!bytes || !out)
        return tow_fail_null();
    if (check_form(form) != TOW_OK)
        return TOW_ERR_INVALID;
    struct tow_reader in = tow_reader_of(bytes, size);
    uint32_t type = tow_get_u32(&in);
    uint64_t count = tow_get_u64(&in);
    if (type > TOW_MEM_FILE)
        return tow_fail(TOW_ERR_BAD_DATA, "a serialised list has the unknown memory type %u", type);
    tow_list *list = NULL;
    tow_status status = tow_list_create((tow_memory)type, &list);
    for (uint64_t i = 0; status == TOW_OK && !in.failed && i < count; i++)
        status = get_entry(&in, form, list);
    if (status == TOW_OK && !tow_reader_done(&in))
        status = tow_fail(
            TOW_ERR_BAD_DATA, "%zu bytes are too %s for a serialised %s list of %lu %s", size,
            in.failed ? "few" : "many", form == TOW_LIST_REGISTRATION ? "registration" : "transfer",
            count, form == TOW_LIST_RUNS ? "runs" : "blocks");
    if (status == TOW_OK)
        *out = list;
    else
        tow_list_destroy(list);
    return status;
}
