/* A prefill process owns a paged KV cache; a decode process reads four of its pages and tells it
 * when they are free again. Build with: cc two_processes.c -ltowline */
#include <towline/towline.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGES ((size_t)256)
#define PAGE ((size_t)32 * 1024)

static void check(tow_status status)
{
    if (status != TOW_OK) {
        fprintf(stderr, "%s: %s\n", tow_status_name(status), tow_last_error());
        exit(1);
    }
}

static tow_agent *start(const char *name, char **cache)
{
    tow_agent *agent;
    check(tow_agent_create(name, NULL, &agent));
    check(tow_alloc(PAGES * PAGE, (void **)cache));
    check(tow_register(agent, *cache, PAGES * PAGE, 0));
    return agent;
}

static int prefill(int channel)
{
    char *cache;
    tow_agent *agent = start("prefill", &cache);
    for (size_t page = 0; page < PAGES; page++)
        memset(cache + page * PAGE, (int)page, PAGE);

    /* Any channel will do for the metadata and the cache's address. */
    tow_bytes metadata;
    check(tow_metadata_export(agent, &metadata));
    send(channel, metadata.data, metadata.size, 0);
    send(channel, &(uint64_t){(uintptr_t)cache}, sizeof(uint64_t), 0);
    tow_bytes_free(&metadata);

    tow_notification *freed;
    check(tow_notification_take(agent, 30000, &freed));
    printf("%s has finished with %.*s\n", freed->sender, (int)freed->size,
           (const char *)freed->data);
    tow_notification_free(freed);
    return tow_agent_destroy(agent) != TOW_OK;
}

static tow_prepared *prepare_pages(tow_agent *agent, const char *peer, uint64_t address)
{
    tow_list *list;
    tow_prepared *pages;
    check(tow_list_create(TOW_MEM_HOST, &list));
    check(tow_list_add_stride(list, address, PAGE, 0, PAGE, PAGES));
    check(tow_prepare(agent, peer, list, &pages));
    tow_list_destroy(list);
    return pages;
}

static int decode(int channel)
{
    char *cache, metadata[4096];
    tow_agent *agent = start("decode", &cache);
    uint64_t address = 0;
    ssize_t size = recv(channel, metadata, sizeof(metadata), 0);
    recv(channel, &address, sizeof(address), 0);
    check(tow_peer_load(agent, metadata, size > 0 ? (size_t)size : 0, NULL));

    /* Prepare once; then each request only names pages. */
    tow_prepared *ours = prepare_pages(agent, NULL, (uintptr_t)cache);
    tow_prepared *theirs = prepare_pages(agent, "prefill", address);
    const uint32_t to[] = {0, 1, 2, 3}, from[] = {200, 17, 18, 99};
    tow_request *request;
    check(tow_request_select(TOW_READ, ours, to, theirs, from, 4, 0, &request));
    check(tow_request_set_notification(request, "request 1", 9));
    tow_request_post(request);
    check(tow_request_wait(request, TOW_FOREVER));

    size_t wrong = 0;
    for (size_t at = 0; at < 4 * PAGE; at++)
        wrong += cache[at] != (char)from[at / PAGE];
    printf("read 4 pages over %s: %s\n", tow_request_route(request),
           wrong ? "some bytes are wrong" : "every byte is right");
    tow_request_release(request);
    tow_prepared_release(ours);
    tow_prepared_release(theirs);
    return tow_agent_destroy(agent) != TOW_OK || wrong;
}

int main(void)
{
    int channel[2], status = 1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) != 0)
        return 1;
    pid_t child = fork();
    close(channel[child == 0]);
    if (child == 0)
        return prefill(channel[0]);
    int failed = decode(channel[1]);
    waitpid(child, &status, 0);
    return failed || status;
}
