#include "exchange/resolver.h"

#include "base/error.h"
#include "base/os.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

struct tow_resolver {
    struct tow_ref ref;
    int done_fd; /* the thread may outlive the loop, so it cannot wake the task itself */
    atomic_bool done;
    char host[TOW_HOST_TEXT];
    uint16_t port;
    struct tow_addresses found;
    struct tow_fault fault;
};

static void destroy(struct tow_ref *ref)
{
    struct tow_resolver *resolver = TOW_CONTAINER(ref, struct tow_resolver, ref);
    tow_close(&resolver->done_fd);
    free(resolver);
}

static void *look_up(void *arg)
{
    struct tow_resolver *resolver = arg;
    tow_status status = tow_addresses_of_host(&resolver->found, resolver->host, resolver->port);
    if (status != TOW_OK)
        tow_fault_keep(&resolver->fault, status);
    resolver->done = true;
    eventfd_write(resolver->done_fd, 1);
    tow_ref_put(&resolver->ref);
    return NULL;
}

static tow_status start(const char *host, uint16_t port, struct tow_resolver **out)
{
    struct tow_resolver *resolver = calloc(1, sizeof(*resolver));
    if (!resolver)
        return tow_fail_memory();
    tow_ref_init(&resolver->ref, destroy);
    tow_ref_get(&resolver->ref);
    tow_text_copy(resolver->host, sizeof(resolver->host), host);
    resolver->port = port;
    resolver->done_fd = eventfd(0, EFD_CLOEXEC);
    pthread_t thread;
    tow_status status = resolver->done_fd >= 0
                            ? tow_thread_start(&thread, "tow-resolver", look_up, resolver)
                            : tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd");
    if (status != TOW_OK) {
        destroy(&resolver->ref);
        return status;
    }
    pthread_detach(thread);
    *out = resolver;
    return TOW_OK;
}

tow_status tow_resolve(struct tow_resolver **resolver, struct tow_task *task, const char *host,
                       uint16_t port, struct tow_addresses *found)
{
    found->count = 0;
    if (tow_host_is_numeric(host))
        return tow_addresses_of_host(found, host, port);
    tow_status status = *resolver ? TOW_OK : start(host, port, resolver);
    if (status != TOW_OK)
        return status;
    if ((*resolver)->done) {
        *found = (*resolver)->found;
        status = tow_fault_raise(&(*resolver)->fault);
    } else if (!task ||
               (status = tow_task_await_fd(task, (*resolver)->done_fd, EPOLLIN)) == TOW_OK) {
        return TOW_PENDING;
    }
    tow_resolver_release(resolver, task);
    return status;
}

int tow_resolver_fd(const struct tow_resolver *resolver)
{
    return resolver->done_fd;
}

void tow_resolver_release(struct tow_resolver **resolver, struct tow_task *task)
{
    if (!*resolver)
        return;
    if (task)
        tow_task_forget_fd(task, (*resolver)->done_fd);
    tow_ref_put(&(*resolver)->ref);
    *resolver = NULL;
}
