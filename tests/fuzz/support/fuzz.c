#include "support/fuzz.h"

#include <stdio.h>
#include <sys/mman.h>

/* With --wrap every checksum is 0, so that a mutated blob gets past them. */
uint32_t __wrap_tow_crc32c(uint32_t crc, const void *bytes, size_t size);
uint32_t __wrap_tow_crc32c(uint32_t crc, const void *bytes, size_t size)
{
    return 0;
}

void fuzz_require(bool holds, const char *what, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: not true: %s (last error: %s)\n", line, what, tow_last_error());
    abort();
}

void fuzz_seed(const void *bytes, size_t size)
{
    static int count;
    const char *directory = getenv("TOWLINE_FUZZ_SEEDS");
    if (!directory)
        return;
    char path[4096];
    snprintf(path, sizeof(path), "%s/seed-%d", directory, count++);
    FILE *file = fopen(path, "wb");
    require(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void discard(void *arg, tow_log_level level, const char *line)
{
    require(!strchr(line, '\n'));
}

tow_agent *fuzz_agent(const char *name, const char *routes)
{
    tow_agent *agent = NULL;
    tow_log_set_handler(discard, NULL);
    const tow_setting settings[] = {
        {"routes", routes}, {"threads", "1"}, {"bind", "127.0.0.1"}, {"log", "debug"}, {NULL}};
    require(tow_agent_create(name, settings, &agent) == TOW_OK);
    return agent;
}

char *fuzz_page(unsigned number, int protection)
{
    char *start = tow_pointer(0x10000000 + number * 16 * FUZZ_PAGE);
    require(mmap(start, 3 * FUZZ_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
                 -1, 0) == start);
    require(mprotect(start + FUZZ_PAGE, FUZZ_PAGE, protection) == 0);
    return start + FUZZ_PAGE;
}

static void seed_blob(void (*prefix)(struct tow_writer *, size_t), tow_bytes *blob)
{
    struct tow_writer out = {0};
    prefix(&out, blob->size);
    tow_put(&out, blob->data, blob->size);
    fuzz_seed(out.data, out.size);
    free(out.data);
    tow_bytes_free(blob);
}

void fuzz_seed_metadata(void (*prefix)(struct tow_writer *out, size_t size))
{
    tow_agent *agent = fuzz_agent("peer", "map,ring,cma,tcp");
    char *page = fuzz_page(9, PROT_READ | PROT_WRITE);
    void *shared = NULL;
    tow_list *list = NULL;
    tow_bytes blob;
    require(tow_alloc(FUZZ_PAGE, &shared) == TOW_OK &&
            tow_register(agent, shared, FUZZ_PAGE, 0) == TOW_OK &&
            tow_register(agent, page, FUZZ_PAGE, TOW_REGISTER_NO_PEER_READ) == TOW_OK &&
            tow_register(agent, page, 64, TOW_REGISTER_READ_ONLY) == TOW_OK &&
            tow_list_create(TOW_MEM_HOST, &list) == TOW_OK &&
            tow_list_add(list, (uintptr_t)page, 64, 0) == TOW_OK);
    require(tow_metadata_export(agent, &blob) == TOW_OK);
    seed_blob(prefix, &blob);
    for (unsigned flags = 0; flags <= TOW_EXPORT_CONNECTION; flags++) {
        require(tow_metadata_export_partial(agent, list, flags, &blob) == TOW_OK);
        seed_blob(prefix, &blob);
    }
    for (size_t i = 0; i < 600; i++) /* so many are written as a series */
        require(tow_register(agent, page + 128 + i, 1, 0) == TOW_OK);
    require(tow_metadata_export(agent, &blob) == TOW_OK);
    seed_blob(prefix, &blob);
    tow_list_destroy(list);
    require(tow_agent_destroy(agent) == TOW_OK && tow_free(shared) == TOW_OK);
}
