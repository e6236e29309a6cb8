#include "nixl/model/pickled.h"

#include "base/error.h"
#include "lists/envelope.h"

/* A transfer list has one field with all its blocks, a registration list one field for each. */
static const char *name_of(tow_list_form form)
{
    return form == TOW_LIST_TRANSFER ? "nixlBDList" : "nixlSDList";
}

nx_status nx_list_pack(const tow_list *list, tow_list_form form, tow_bytes *bytes)
{
    tow_bytes plain;
    tow_status status = tow_list_serialize(list, form, &plain);
    if (status != TOW_OK)
        return nx_status_of(status);
    struct tow_reader in = tow_reader_of(plain.data, plain.size);
    struct tow_writer out = {0};
    uint32_t type = tow_get_u32(&in);
    uint64_t count = tow_get_u64(&in);
    tow_envelope_begin(&out);
    tow_field_put_text(&out, "nixlDList", name_of(form));
    tow_field_put(&out, "t", &type, sizeof(type));
    tow_field_put_u64(&out, "n", count);
    if (form == TOW_LIST_TRANSFER && count)
        tow_field_put(&out, "", in.data, in.size);
    for (; form == TOW_LIST_REGISTRATION && count; count--) {
        struct tow_reader block = tow_get_part(&in, sizeof(tow_block));
        struct tow_reader metadata = tow_get_part(&in, tow_get_u64(&in));
        size_t start = tow_field_open(&out, "");
        tow_put(&out, block.data, block.size);
        tow_put(&out, metadata.data, metadata.size);
        tow_field_close(&out, start);
    }
    tow_bytes_free(&plain);
    return nx_status_of(tow_writer_finish(&out, TOW_OK, bytes));
}

nx_status nx_list_unpack(const void *bytes, size_t size, tow_list_form form, tow_list **out)
{
    struct tow_reader in = tow_reader_of(bytes, size), field = {0};
    uint32_t type;
    tow_envelope_enter(&in);
    tow_field_expect(&in, "nixlDList", name_of(form));
    tow_field_get_exact(&in, "t", &type, sizeof(type));
    uint64_t count = tow_field_get_u64(&in, "n");
    bool described = form == TOW_LIST_REGISTRATION;
    tow_list *list = NULL;
    tow_status status = tow_list_create((tow_memory)type, &list);
    for (uint64_t i = 0; status == TOW_OK && !field.failed && i < count; i++) {
        if (described || i == 0)
            field = tow_field_get(&in, "");
        tow_block block;
        tow_get(&field, &block, sizeof(block));
        struct tow_reader metadata = tow_get_part(&field, described ? field.size : 0);
        status = tow_list_add_described(list, &block, metadata.data, metadata.size);
    }
    if (status == TOW_OK && (!tow_reader_done(&in) || !tow_reader_done(&field)))
        status = tow_fail(TOW_ERR_BAD_DATA, "these bytes are not a whole descriptor list");
    if (status == TOW_OK)
        *out = list;
    else
        tow_list_destroy(list);
    return nx_status_of(status);
}
