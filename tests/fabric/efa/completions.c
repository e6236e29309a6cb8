/* Completion queues. Reading one is all that makes its endpoint progress. */
#include "double.h"

#include <stdio.h>

/* Deaths are looked for before packets are read, so that a peer's last replies count. */
static void progress(struct endpoint *endpoint)
{
    shuffler_tick(&endpoint->cq->shuffler);
    initiator_watch(endpoint);
    target_progress(endpoint);
    initiator_progress(endpoint);
    peers_flush(endpoint);
}

/* The operation whose completion is next, if that is due. */
static const struct operation *next_due(const struct cq *cq)
{
    if (!cq->endpoint || !shuffler_is_due(&cq->shuffler, cq->endpoint->done))
        return NULL;
    return (const struct operation *)cq->endpoint->done;
}

/* Reports the operation that next_due() gives, and frees it. Only a receive has a length. */
static struct fi_cq_msg_entry take(struct cq *cq)
{
    static const uint64_t flags[] = {
        [SEND] = FI_MSG | FI_SEND,
        [WRITE] = FI_RMA | FI_WRITE,
        [READ] = FI_RMA | FI_READ,
        [RECEIVE] = FI_MSG | FI_RECV,
    };
    struct operation *operation = list_pop(&cq->endpoint->done);
    struct fi_cq_msg_entry entry = {operation->context, flags[operation->kind], operation->arrived};
    operation_free(cq->endpoint, operation);
    return entry;
}

static ssize_t cq_read(struct fid_cq *fid, void *buffer, size_t count)
{
    struct cq *cq = (struct cq *)fid;
    struct fi_cq_msg_entry *entries = buffer;
    pthread_mutex_lock(&cq->lock);
    if (cq->endpoint && cq->endpoint->wire)
        progress(cq->endpoint);
    size_t taken = 0;
    const struct operation *next;
    while ((next = next_due(cq)) && !next->error && taken < count)
        entries[taken++] = take(cq);
    ssize_t otherwise = next && next->error ? -FI_EAVAIL : -FI_EAGAIN;
    pthread_mutex_unlock(&cq->lock);
    return taken ? (ssize_t)taken : otherwise;
}

/* From version 1.20 on, libfabric writes the member src_addr, which older headers lack. */
static void write_source(const struct cq *cq, struct fi_cq_err_entry *entry)
{
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    size_t offset = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof entry->err_data_size;
    if (cq->domain->fabric->fid.api_version >= FI_VERSION(1, 20))
        memcpy((char *)entry + offset, &source, sizeof source);
}

static void take_error(struct cq *cq, const struct operation *operation,
                       struct fi_cq_err_entry *entry)
{
    int error = operation->error;
    size_t excess = error == FI_ETRUNC ? operation->arrived - operation->buffer.iov_len : 0;
    struct fi_cq_msg_entry taken = take(cq);
    *entry = (struct fi_cq_err_entry){
        .op_context = taken.op_context,
        .flags = taken.flags,
        .len = taken.len - excess,
        .olen = excess,
        .err = error,
        .prov_errno = error,
        .err_data = entry->err_data_size ? entry->err_data : NULL,
    };
    write_source(cq, entry);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct cq *cq = (struct cq *)fid;
    pthread_mutex_lock(&cq->lock);
    const struct operation *next = next_due(cq);
    bool failed = next && next->error;
    if (failed)
        take_error(cq, next, entry);
    pthread_mutex_unlock(&cq->lock);
    return failed ? 1 : -FI_EAGAIN;
}

static const char *reason_for(int error)
{
    switch (error) {
    case FI_EHOSTUNREACH:
        return "A NIC on the path is dead";
    case FI_ECONNABORTED:
        return "The remote endpoint is gone";
    case FI_EINVAL:
        return "The remote key does not allow this access";
    default:
        return fi_strerror(error);
    }
}

static const char *cq_strerror(struct fid_cq *fid, int error, const void *data, char *buffer,
                               size_t size)
{
    if (buffer && size)
        snprintf(buffer, size, "%s", reason_for(error));
    return reason_for(error);
}

static int cq_close(struct fid *fid)
{
    struct cq *cq = (struct cq *)fid;
    if (cq->endpoint)
        die("a completion queue is closed before its endpoint");
    cq->domain->objects--;
    pthread_mutex_destroy(&cq->lock);
    free(cq);
    return 0;
}

int cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **opened, void *context)
{
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = cq_close};
    static struct fi_ops_cq calls = {
        .size = sizeof calls,
        .read = cq_read,
        .readerr = cq_readerr,
        .strerror = cq_strerror,
    };
    struct domain *domain = (struct domain *)fid;
    if (attr->wait_obj != FI_WAIT_NONE)
        die("a completion queue has a wait object, but on EFA only polling works");
    if (attr->format != FI_CQ_FORMAT_MSG)
        return -FI_ENOSYS;
    struct cq *cq = allocate(sizeof *cq);
    cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &base_calls}, &calls};
    cq->domain = domain;
    cq->shuffler.state = number_knob("EFA_DOUBLE_SEED", 1);
    pthread_mutex_init(&cq->lock, NULL);
    domain->objects++;
    *opened = &cq->fid;
    return 0;
}
