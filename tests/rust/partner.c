/* The C half of src/main.rs. */
#include <towline/towline.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK ((size_t)32 * 1024)
#define BLOCKS ((size_t)64)

static char pool[2 * BLOCKS][BLOCK];

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "partner: cannot %s (%s)\n", what, tow_last_error());
        exit(1);
    }
}

static void send_bytes(tow_bytes bytes)
{
    fwrite(&bytes.size, sizeof(bytes.size), 1, stdout);
    fwrite(bytes.data, 1, bytes.size, stdout);
    fflush(stdout);
    tow_bytes_free(&bytes);
}

static tow_bytes receive_bytes(void)
{
    static char buffer[65536];
    size_t size = 0;
    require(fread(&size, sizeof(size), 1, stdin) == 1 && size <= sizeof(buffer) &&
                fread(buffer, 1, size, stdin) == size,
            "read");
    return (tow_bytes){buffer, size};
}

static tow_list *receive_list(tow_list_form form)
{
    tow_bytes bytes = receive_bytes();
    tow_list *list = NULL;
    require(tow_list_deserialize(bytes.data, bytes.size, form, &list) == TOW_OK, "parse a list");
    return list;
}

/* Even rows are the blocks, and odd ones must keep their own number. */
static void require_blocks(char value)
{
    for (size_t row = 0; row < 2 * BLOCKS; row++) {
        for (size_t at = 0; at < BLOCK; at++)
            require(pool[row][at] == (row % 2 ? (char)row : value), "find the right bytes");
    }
}

int main(void)
{
    tow_agent *agent = NULL;
    tow_list *regions = NULL, *blocks = NULL;
    tow_bytes bytes = {0};
    for (size_t row = 0; row < 2 * BLOCKS; row++)
        memset(pool[row], (int)row, BLOCK);
    require(tow_agent_create("c", NULL, &agent) == TOW_OK, "start");
    tow_list_create(TOW_MEM_HOST, &regions);
    tow_list_create(TOW_MEM_HOST, &blocks);
    tow_list_add_described(regions, &(tow_block){(uintptr_t)pool, sizeof(pool), 0}, "kv\0cache", 8);
    tow_list_add_stride(blocks, (uintptr_t)pool, BLOCK, 0, 2 * BLOCK, BLOCKS);
    require(tow_register_list(agent, regions, 0) == TOW_OK, "register");
    tow_metadata_export(agent, &bytes);
    send_bytes(bytes);
    tow_list_serialize(regions, TOW_LIST_REGISTRATION, &bytes);
    send_bytes(bytes);
    tow_list_serialize(blocks, TOW_LIST_TRANSFER, &bytes);
    send_bytes(bytes);

    const char *const expected[] = {"read", "written"};
    for (size_t i = 0; i < 2; i++) {
        tow_notification *notification = NULL;
        require(tow_notification_take(agent, 30000, &notification) == TOW_OK &&
                    notification->size == strlen(expected[i]) &&
                    memcmp(notification->data, expected[i], notification->size) == 0,
                "get the notification");
    }
    require_blocks((char)0xee);

    bytes = receive_bytes();
    require(tow_peer_load(agent, bytes.data, bytes.size, NULL) == TOW_OK, "load the peer");
    tow_list *files = receive_list(TOW_LIST_REGISTRATION);
    tow_block file = {0};
    tow_list_get(files, 0, 1, &file);
    require(tow_list_type(files) == TOW_MEM_FILE && file.address == 1 && file.length == 2 &&
                file.device == 3 && tow_list_get_metadata(files, 0, &bytes) == TOW_OK &&
                bytes.size == 13 && memcmp(bytes.data, "rw:/some/path", 13) == 0,
            "read the registration list");
    tow_request *request = NULL;
    tow_request_create(agent, TOW_READ, blocks, "rust", receive_list(TOW_LIST_TRANSFER), 0,
                       &request);
    require(tow_request_post(request) >= 0 && tow_request_wait(request, TOW_FOREVER) == TOW_OK,
            "transfer");
    require_blocks(0x77);
    return 0;
}
