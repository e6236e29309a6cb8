#include "support/store.h"

#include "support/s3_server.h"

#include <stdio.h>

/* A device is the number in its object's key. */
static struct s3_server server;
static uint64_t made;

static void stop_server(void)
{
    s3_stop(&server);
}

static bool start(void)
{
    s3_clean_environment();
    if (store == &garage_store)
        s3_start_garage(&server);
    else if (store == &azure_store)
        s3_start_azurite(&server);
    else
        s3_start(&server, false);
    return atexit(stop_server) == 0;
}

static void configure(tow_agent *agent)
{
    assert_ok(s3_configure(&server, agent, NULL));
}

static const char *describe(uint64_t device)
{
    static char name[64];
    snprintf(name, sizeof(name), "%sstore/%lu", server.signature ? "az://" S3_BUCKET "/" : "",
             device);
    return name;
}

static const char *key_of(uint64_t device)
{
    return strstr(describe(device), "store/");
}

static uint64_t create(size_t size)
{
    void *zeros = calloc(1, size + 1);
    s3_put(&server, key_of(++made), zeros, size);
    free(zeros);
    return made;
}

static void read_object(uint64_t device, uint64_t offset, void *bytes, size_t size)
{
    tow_bytes whole = s3_get(&server, key_of(device));
    assert_true(offset + size <= whole.size);
    memcpy(bytes, (char *)whole.data + offset, size);
    free(whole.data);
}

static void write_object(uint64_t device, uint64_t offset, const void *bytes, size_t size)
{
    tow_bytes whole = s3_get(&server, key_of(device));
    assert_true(offset + size <= whole.size);
    memcpy((char *)whole.data + offset, bytes, size);
    s3_put(&server, key_of(device), whole.data, whole.size);
    free(whole.data);
}

static void clear(void)
{
    for (; made; made--)
        s3_remove(&server, key_of(made));
}

#define OBJECTS(route)                                                                             \
    {                                                                                              \
        TOW_MEM_OBJECT, route, start, configure, create, describe, read_object, write_object,      \
            clear                                                                                  \
    }

const struct store s3_store = OBJECTS("s3"), garage_store = OBJECTS("s3"),
                   azure_store = OBJECTS("azure");
