/* The opening, setting up and closing of endpoints. */
#include "double.h"

#include <rdma/fi_ext.h>
#include <unistd.h>

/* Newer headers have these as enumerators with the prefix FI_, which #ifndef cannot see. */
enum {
    OPT_CUDA_API_PERMITTED = FI_OPT_FI_HMEM_P2P + 2,
    OPT_EFA_EMULATED_READ = FI_OPT_EFA_RNR_RETRY + 1,
    OPT_EFA_EMULATED_WRITE = FI_OPT_EFA_RNR_RETRY + 2,
};

static int get_option(struct fid *fid, int level, int name, void *value, size_t *size)
{
    if (level != FI_OPT_ENDPOINT ||
        (name != OPT_EFA_EMULATED_READ && name != OPT_EFA_EMULATED_WRITE))
        return -FI_ENOPROTOOPT;
    if (*size < sizeof(bool))
        return -FI_ETOOSMALL;
    *(bool *)value = false;
    *size = sizeof(bool);
    return 0;
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t size)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (level != FI_OPT_ENDPOINT || name != OPT_CUDA_API_PERMITTED)
        return -FI_ENOPROTOOPT;
    if (endpoint->wire)
        return -FI_EOPBADSTATE;
    if (size != sizeof(bool))
        return -FI_EINVAL;
    bool permitted = *(const bool *)value;
    if (!permitted && number_knob("EFA_DOUBLE_NO_P2P", 0))
        return -FI_EOPNOTSUPP;
    endpoint->avoids_cuda = !permitted;
    return 0;
}

static int get_name(struct fid *fid, void *name, size_t *size)
{
    const struct endpoint *endpoint = (struct endpoint *)fid;
    if (!endpoint->wire)
        return -FI_EOPBADSTATE;
    size_t room = *size;
    *size = sizeof endpoint->address;
    if (room < *size)
        return -FI_ETOOSMALL;
    memcpy(name, &endpoint->address, *size);
    return 0;
}

static int bind_av(struct endpoint *endpoint, struct av *av)
{
    if (endpoint->av || av->domain != endpoint->domain)
        return -FI_EINVAL;
    endpoint->av = av;
    av->endpoints++;
    return 0;
}

static int bind_cq(struct endpoint *endpoint, struct cq *cq, uint64_t flags)
{
    if (cq->domain != endpoint->domain)
        return -FI_EINVAL;
    pthread_mutex_lock(&cq->lock);
    if (endpoint->cq || cq->endpoint || flags != (FI_TRANSMIT | FI_RECV))
        die("each endpoint needs one completion queue to itself, for FI_TRANSMIT | FI_RECV");
    endpoint->cq = cq;
    cq->endpoint = endpoint;
    pthread_mutex_unlock(&cq->lock);
    return 0;
}

static int bind_eq(struct endpoint *endpoint, struct eq *eq, uint64_t flags)
{
    if (endpoint->eq || eq->fabric != endpoint->domain->fabric || flags)
        return -FI_EINVAL;
    endpoint->eq = eq;
    eq->endpoints++;
    return 0;
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (other->fclass == FI_CLASS_AV)
        return bind_av(endpoint, (struct av *)other);
    if (other->fclass == FI_CLASS_CQ)
        return bind_cq(endpoint, (struct cq *)other, flags);
    if (other->fclass == FI_CLASS_EQ)
        return bind_eq(endpoint, (struct eq *)other, flags);
    return -FI_EINVAL;
}

static void enable(struct endpoint *endpoint)
{
    struct wire *wire = wire_open();
    pthread_mutex_lock(&endpoint->cq->lock);
    endpoint->wire = wire;
    endpoint->beacon = address_create(&endpoint->address, endpoint->domain->nic, wire_port(wire));
    pthread_mutex_unlock(&endpoint->cq->lock);
    process_add(endpoint);
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    if (endpoint->wire)
        return -FI_EOPBADSTATE;
    if (!endpoint->av)
        return -FI_ENOAV;
    if (!endpoint->cq)
        return -FI_ENOCQ;
    enable(endpoint);
    return 0;
}

static void discard(struct endpoint *endpoint, struct item **operations)
{
    while (*operations)
        operation_free(endpoint, list_pop(operations));
}

/* Outstanding operations end without a completion. */
static void disable(struct endpoint *endpoint)
{
    close(endpoint->beacon);
    wire_close(endpoint->wire);
    discard(endpoint, &endpoint->held);
    discard(endpoint, &endpoint->flying);
    discard(endpoint, &endpoint->receives);
    discard(endpoint, &endpoint->done);
    list_free(&endpoint->messages);
    list_free(&endpoint->parked);
    peers_free(endpoint);
}

static int endpoint_close(struct fid *fid)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    struct cq *cq = endpoint->cq;
    process_remove(endpoint);
    if (cq) {
        pthread_mutex_lock(&cq->lock);
        if (endpoint->wire)
            disable(endpoint);
        cq->endpoint = NULL;
        pthread_mutex_unlock(&cq->lock);
    }
    if (endpoint->av)
        endpoint->av->endpoints--;
    if (endpoint->eq)
        endpoint->eq->endpoints--;
    endpoint->domain->objects--;
    free(endpoint->faults.directory);
    free(endpoint);
    return 0;
}

static struct fi_ops base_calls = {
    .size = sizeof base_calls,
    .close = endpoint_close,
    .bind = endpoint_bind,
    .control = endpoint_control,
};

static struct fi_ops_ep option_calls = {
    .size = sizeof option_calls,
    .getopt = get_option,
    .setopt = set_option,
};

static struct fi_ops_cm name_calls = {.size = sizeof name_calls, .getname = get_name};

int endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **ep, void *context)
{
    if (info->ep_attr->type != FI_EP_RDM || info->tx_attr->size > TX_SIZE ||
        info->rx_attr->size > RX_SIZE)
        return -FI_EINVAL;
    const char *faults = text_knob("EFA_DOUBLE_FAULTS", NULL);
    struct endpoint *endpoint = allocate(sizeof *endpoint);
    endpoint->fid = (struct fid_ep){
        .fid = {FI_CLASS_EP, context, &base_calls},
        .ops = &option_calls,
        .cm = &name_calls,
        .msg = &message_calls,
        .rma = &rma_calls,
    };
    endpoint->domain = (struct domain *)fid;
    endpoint->faults.directory = faults ? strdup(faults) : NULL;
    endpoint->send_flags = info->tx_attr->op_flags;
    endpoint->tx_size = info->tx_attr->size ?: TX_SIZE;
    endpoint->rx_size = info->rx_attr->size ?: RX_SIZE;
    endpoint->domain->objects++;
    event_counts[EFA_DOUBLE_ENDPOINTS]++;
    *ep = &endpoint->fid;
    return 0;
}
