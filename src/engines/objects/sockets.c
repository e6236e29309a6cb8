#include "engines/objects/sockets.h"

#include "base/os.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

static void hold_place(struct tow_http_sockets *sockets)
{
    sockets->placeholder = fcntl(sockets->any_fd, F_DUPFD_CLOEXEC, 0);
    if (tow_fd_is_reserved(sockets->placeholder))
        tow_close(&sockets->placeholder);
}

bool tow_http_sockets_init(struct tow_http_sockets *sockets, int any_fd, bool needed)
{
    *sockets = (struct tow_http_sockets){.any_fd = any_fd, .open = {{-1}, {-1}}};
    hold_place(sockets);
    return sockets->placeholder >= 0 && (needed || tow_fd_is_spare(sockets->placeholder));
}

void tow_http_sockets_release(struct tow_http_sockets *sockets)
{
    tow_close(&sockets->placeholder);
}

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    struct tow_http_sockets *sockets = arg;
    bool had_place = sockets->placeholder >= 0;
    tow_close(&sockets->placeholder);
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    if (fd < 0 ? tow_lacks_descriptors(errno) : tow_fd_is_reserved(fd)) {
        sockets->ran_short = true;
        tow_close(&fd);
    }
    if (fd < 0 && had_place)
        hold_place(sockets);
    if (fd < 0)
        return CURL_SOCKET_BAD;
    size_t place = sockets->open[0].fd >= 0;
    sockets->open[place].fd = fd;
    sockets->open[place].acknowledged = 0;
    return fd;
}

static int close_socket(void *arg, curl_socket_t fd)
{
    struct tow_http_sockets *sockets = arg;
    bool is_last = sockets->placeholder < 0;
    for (size_t i = 0; i < TOW_COUNT(sockets->open); i++) {
        if (sockets->open[i].fd == fd)
            sockets->open[i].fd = -1;
        is_last &= sockets->open[i].fd < 0;
    }
    if (!is_last || (sockets->placeholder = dup3(sockets->any_fd, fd, O_CLOEXEC)) < 0)
        close(fd);
    return 0;
}

void tow_http_sockets_attach(struct tow_http_sockets *sockets, CURL *easy)
{
    tow_curl.easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    tow_curl.easy_setopt(easy, CURLOPT_OPENSOCKETDATA, sockets);
    tow_curl.easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    tow_curl.easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, sockets);
}

bool tow_http_sockets_drained(struct tow_http_sockets *sockets)
{
    bool drained = false;
    for (size_t i = 0; i < TOW_COUNT(sockets->open); i++) {
        struct tcp_info info = {0};
        socklen_t size = sizeof(info);
        if (sockets->open[i].fd < 0 ||
            getsockopt(sockets->open[i].fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
            continue;
        drained |= info.tcpi_bytes_acked > sockets->open[i].acknowledged;
        sockets->open[i].acknowledged = info.tcpi_bytes_acked;
    }
    return drained;
}

/* Looking up a name and loading certificates take descriptors too, for a moment. */
bool tow_http_sockets_lacked(struct tow_http_sockets *sockets, CURLcode code)
{
    if (code == CURLE_COULDNT_CONNECT)
        return sockets->ran_short;
    if (code != CURLE_COULDNT_RESOLVE_HOST && code != CURLE_COULDNT_RESOLVE_PROXY &&
        code != CURLE_OUT_OF_MEMORY && code != CURLE_SSL_CACERT_BADFILE)
        return false;
    int pair[2];
    if (pipe2(pair, O_CLOEXEC) != 0)
        return tow_lacks_descriptors(errno);
    close(pair[0]);
    close(pair[1]);
    return false;
}
