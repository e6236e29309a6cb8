#include "engines/objects/connection.h"

#include "base/error.h"
#include "base/os.h"
#include "engines/objects/text.h"
#include "net/gate.h"

#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>

#define BUFFER_SIZE (256 * TOW_KIB)

/* Options of libcurl that older headers lack. An older library refuses them. */
enum {
    UPLOAD_BUFFERSIZE = 280,
    QUICK_EXIT = 322
};

tow_status tow_http_fail_short(const struct tow_http_client *client)
{
    return tow_fail(TOW_ERR_NO_MEMORY,
                    "the process has too few file descriptors left to reach %s (see ulimit -n)",
                    client->name);
}

static bool set_up(struct tow_http_connection *connection)
{
    const struct tow_http_client *client = connection->client;
    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    CURL *easy = connection->easy;
    if (client->ca_bundle) {
        /* Otherwise the system's authorities would be trusted as well. */
        set(easy, CURLOPT_CAPATH, NULL);
        if (set(easy, CURLOPT_CAINFO, client->ca_bundle) != CURLE_OK)
            return false;
    }
    set(easy, CURLOPT_NOSIGNAL, 1L);
    set(easy, (CURLoption)QUICK_EXIT, 1L); /* do not wait for an abandoned name lookup */
    set(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    set(easy, CURLOPT_PATH_AS_IS, 1L);
    set(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    set(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
    set(easy, (CURLoption)UPLOAD_BUFFERSIZE, (long)BUFFER_SIZE);
    set(easy, CURLOPT_USERAGENT, "towline");
    set(easy, CURLOPT_ERRORBUFFER, connection->error);
    /* libcurl's own limit would also count time in which the process is stopped. */
    set(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)INT_MAX);
    tow_http_sockets_attach(&connection->sockets, easy);
    return set(easy, CURLOPT_NOPROXY, "") == CURLE_OK &&
           set(easy, CURLOPT_PROXY, client->proxy ? client->proxy : "") == CURLE_OK;
}

static bool start_libcurl(struct tow_http_connection *connection)
{
    bool ready = tow_gate_enter() && (connection->multi = tow_curl.multi_init()) &&
                 (connection->easy = tow_curl.easy_init()) && set_up(connection);
    tow_gate_leave();
    return ready;
}

/* The sockets' placeholder is taken last, so its number shows whether the process could spare the
 * descriptors that libcurl took. */
tow_status tow_http_connection_init(struct tow_http_connection *connection,
                                    struct tow_http_client *client, bool needed)
{
    *connection = (struct tow_http_connection){.client = client, .sockets.placeholder = -1};
    int fd = connection->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bool affordable = fd >= 0 && !tow_fd_is_reserved(fd) && (needed || tow_fd_is_spare(fd));
    tow_status status = TOW_OK;
    if (fd < 0 && !tow_lacks_descriptors(errno))
        status = tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd");
    else if (affordable && !start_libcurl(connection))
        status = tow_fail(TOW_ERR_NO_MEMORY, "libcurl cannot set up a connection");
    else if (!affordable || !tow_http_sockets_init(&connection->sockets, fd, needed))
        status = tow_http_fail_short(client);
    if (status != TOW_OK)
        tow_http_connection_destroy(connection);
    return status;
}

void tow_http_connection_destroy(struct tow_http_connection *connection)
{
    bool open = tow_gate_enter();
    if (open && connection->easy)
        tow_curl.easy_cleanup(connection->easy);
    if (open && connection->multi)
        tow_curl.multi_cleanup(connection->multi);
    tow_gate_leave();
    tow_http_sockets_release(&connection->sockets);
    tow_close(&connection->wake_fd);
}

void tow_http_connection_wake(struct tow_http_connection *connection)
{
    eventfd_write(connection->wake_fd, 1);
}

static int ms_until(const struct tow_http_connection *connection, uint64_t until)
{
    uint64_t now = tow_now();
    until = tow_min(until, connection->client->closes_at);
    return until <= now ? 0 : (int)tow_min((until - now) / TOW_MS + 1, 1000);
}

void tow_http_connection_nap(struct tow_http_connection *connection, uint64_t until)
{
    eventfd_t count;
    struct pollfd wake = {.fd = connection->wake_fd, .events = POLLIN};
    if (poll(&wake, 1, ms_until(connection, until)) > 0)
        eventfd_read(wake.fd, &count);
}

bool tow_http_connection_wait(struct tow_http_connection *connection, uint64_t until)
{
    eventfd_t count;
    struct curl_waitfd wake = {.fd = connection->wake_fd, .events = CURL_WAIT_POLLIN};
    CURLMcode code =
        tow_curl.multi_wait(connection->multi, &wake, 1, ms_until(connection, until), NULL);
    if (wake.revents)
        eventfd_read(wake.fd, &count);
    return code == CURLM_OK;
}

bool tow_http_list_headers(char *lines, struct curl_slist **list)
{
    struct tow_writer header = {0};
    bool done = true;
    for (char *line; done && (line = strsep(&lines, "\n")) && *line;) {
        const char *name = strsep(&line, ":");
        header.size = 0;
        tow_put_format(&header, "%s: %s", name, line ? line : "");
        struct curl_slist *longer = tow_curl.slist_append(*list, tow_text_of(&header));
        done = longer && !header.failed;
        *list = longer ? longer : *list;
    }
    free(header.data);
    return done;
}

tow_status tow_http_fail_broken(const struct tow_http_connection *connection, CURLcode code,
                                const char *origin)
{
    const char *detail = connection->error, *proxy = connection->client->proxy;
    bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    if (code == CURLE_OUT_OF_MEMORY)
        return tow_fail_memory();
    /* The detail may quote a proxy's address, password and all. */
    if (!*detail || (proxy && strchr(proxy, '@')))
        detail = tow_curl.easy_strerror(code);
    return tow_fail(untrusted ? TOW_ERR_DENIED : TOW_ERR_IO, "%s: %s", origin, detail);
}
