#include "backends/tcp/listeners.h"

#include "base/log.h"
#include "base/os.h"

enum {
    /* So many sockets stay open after their addresses have vanished. If an address comes back with
     * the same port, older metadata works again. */
    VANISHED_MAX = 8
};

struct tow_listener {
    union tow_ip asked, bound; /* they differ if the system has chosen the port */
    int fd;                    /* until the acceptor has it */
    struct tow_acceptor *acceptor;
    bool is_current;
};

tow_status tow_listeners_parse(struct tow_listeners *listeners)
{
    const char *text = listeners->services->settings->bind;
    tow_status status = tow_bind_items_parse(&listeners->items, text ? text : "all", 0);
    return status == TOW_OK ? TOW_OK : tow_fail(status, "TOW_BIND: %s", tow_last_error());
}

static tow_status list_wanted(struct tow_listeners *listeners, struct tow_ips *wanted)
{
    tow_status status = tow_bind_items_list(&listeners->items, true, wanted);
    if (status != TOW_OK)
        return tow_fail(status, "TOW_BIND: %s", tow_last_error());
    return wanted->count ? TOW_OK : tow_fail(TOW_ERR_INVALID, "TOW_BIND names no address");
}

static struct tow_listener *find(const struct tow_listeners *listeners, const union tow_ip *asked)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (tow_ip_equal(&listeners->at[i].asked, asked))
            return &listeners->at[i];
    }
    return NULL;
}

static tow_status add(struct tow_listeners *listeners, const union tow_ip *asked)
{
    if (!tow_grow(&listeners->at, &listeners->capacity, listeners->count + 1,
                  sizeof(*listeners->at)))
        return tow_fail_memory();
    struct tow_address address = tow_address_of_ip(asked);
    int fd;
    tow_status status = tow_listen(&address, SOCK_STREAM, &fd);
    if (status != TOW_OK && listeners->services->settings->bind)
        return tow_fail(status, "TOW_BIND: %s", tow_last_error());
    if (status != TOW_OK)
        return status;
    if (listeners->count && tow_fd_is_reserved(fd)) {
        tow_close(&fd);
        return tow_fail(TOW_ERR_NO_MEMORY, "there are too few file descriptors (ulimit -n) to "
                                           "listen on each address of TOW_BIND");
    }
    listeners->at[listeners->count++] = (struct tow_listener){*asked, address.ip, fd};
    return TOW_OK;
}

static tow_status serve(struct tow_listeners *listeners, struct tow_listener *listener)
{
    tow_status status = tow_acceptor_open(listeners->services, listeners->secrets, &listener->fd,
                                          listeners->welcome, listeners->arg, &listener->acceptor);
    tow_close(&listener->fd);
    return status;
}

void tow_listeners_init(struct tow_listeners *listeners, struct tow_services *services,
                        tow_welcome welcome, void *arg)
{
    *listeners = (struct tow_listeners){services, welcome, arg, .lock = PTHREAD_MUTEX_INITIALIZER};
}

tow_status tow_listeners_open(struct tow_listeners *listeners, struct tow_secrets secrets)
{
    listeners->secrets = secrets;
    struct tow_ips wanted = {0};
    tow_status status = list_wanted(listeners, &wanted);
    for (size_t i = 0; status == TOW_OK && i < wanted.count; i++)
        status = find(listeners, &wanted.at[i]) ? TOW_OK : add(listeners, &wanted.at[i]);
    free(wanted.at);
    while (status != TOW_OK && listeners->count)
        tow_close(&listeners->at[--listeners->count].fd);
    if (listeners->count)
        listeners->first_port = tow_ip_port(&listeners->at->bound);
    for (size_t i = 0; status == TOW_OK && i < listeners->count; i++)
        status = serve(listeners, &listeners->at[i]);
    return status;
}

void tow_listeners_destroy(struct tow_listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        tow_close(&listeners->at[i].fd);
        if (listeners->at[i].acceptor)
            tow_acceptor_release(listeners->at[i].acceptor);
    }
    tow_bind_items_free(&listeners->items);
    free(listeners->at);
    pthread_mutex_destroy(&listeners->lock);
}

/* Listens on one address if that is new, and appends it to `list`. An address that cannot be bound
 * yet, as during IPv6's duplicate address detection, is left for the next time. */
static tow_status list_one(struct tow_listeners *listeners, const union tow_ip *asked,
                           struct tow_ips *list)
{
    struct tow_listener *listener = find(listeners, asked);
    tow_status status = listener ? TOW_OK : add(listeners, asked);
    if (!listener && status == TOW_OK) {
        listener = &listeners->at[listeners->count - 1];
        status = serve(listeners, listener);
        listeners->count -= status != TOW_OK;
    }
    if (status != TOW_OK && status != TOW_ERR_NO_MEMORY) {
        tow_log(TOW_LOG_WARN, "the metadata leaves out an address: %s", tow_last_error());
        return TOW_OK;
    }
    if (status != TOW_OK || listener->is_current)
        return status;
    listener->is_current = true;
    return tow_ips_add(list, &listener->bound.any, tow_ip_port(&listener->bound));
}

static void close_oldest_vanished(struct tow_listeners *listeners)
{
    size_t vanished = 0, kept = 0;
    for (size_t i = 0; i < listeners->count; i++)
        vanished += !listeners->at[i].is_current;
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->at[i].is_current || vanished-- <= VANISHED_MAX)
            listeners->at[kept++] = listeners->at[i];
        else
            tow_acceptor_close(listeners->at[i].acceptor);
    }
    listeners->count = kept;
}

tow_status tow_listeners_list(struct tow_listeners *listeners, struct tow_ips *list)
{
    struct tow_ips wanted = {0};
    pthread_mutex_lock(&listeners->lock);
    tow_status status = tow_bind_items_list(&listeners->items, false, &wanted);
    for (size_t i = 0; i < listeners->count; i++)
        listeners->at[i].is_current = false;
    for (size_t i = 0; status == TOW_OK && i < wanted.count; i++)
        status = list_one(listeners, &wanted.at[i], list);
    if (status == TOW_OK)
        close_oldest_vanished(listeners);
    /* An interface loses its IPv6 addresses while it is down. With none left, list the old ones. */
    for (size_t i = 0; status == TOW_OK && !wanted.count && i < listeners->count; i++)
        status = list_one(listeners, &listeners->at[i].asked, list);
    pthread_mutex_unlock(&listeners->lock);
    free(wanted.at);
    return status;
}

static bool covers(const union tow_ip *item, struct tow_address address)
{
    struct tow_address allowed = tow_address_of_ip(item);
    if (tow_address_is_wildcard(&allowed))
        return item->any.sa_family == AF_INET6 || address.any.sa_family == AF_INET;
    tow_address_set_port(&address, tow_ip_port(item));
    return tow_ip_equal(&address.ip, item);
}

/* The items never change, so this needs no lock. */
tow_status tow_listeners_confine(const struct tow_listeners *listeners, struct tow_address *address)
{
    struct tow_ips allowed = {0};
    tow_status status = tow_bind_items_list(&listeners->items, false, &allowed);
    if (status == TOW_OK && !allowed.count)
        status = tow_fail(TOW_ERR_NO_ROUTE, "TOW_BIND has no address now");
    size_t best = 0;
    bool is_covered = false;
    for (size_t i = 0; i < allowed.count; i++) {
        is_covered |= covers(&allowed.at[i], *address);
        if (tow_is_loopback(&allowed.at[best].any))
            best = i;
    }
    if (allowed.count && !is_covered)
        *address = tow_address_of_ip(&allowed.at[best]);
    free(allowed.at);
    return status;
}
