/* The descriptions of the NICs, and which hints they satisfy. */
#include "double.h"

#include <stdio.h>

#define TX_CAPS (FI_MSG | FI_RMA | FI_SEND | FI_READ | FI_WRITE)
#define RX_CAPS (FI_MSG | FI_RMA | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define BOTH_CAPS (TX_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define MR_MODE (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

static void *copy_bytes(const void *bytes, size_t size)
{
    return bytes ? memcpy(allocate(size), bytes, size) : NULL;
}

static char *copy_text(const char *text)
{
    return text ? copy_bytes(text, strlen(text) + 1) : NULL;
}

/* Of a NIC's strings, only those that describe() sets are copied and freed. */
static struct fid_nic *copy_nic(const struct fid_nic *nic)
{
    if (!nic)
        return NULL;
    struct fid_nic *copy = copy_bytes(nic, sizeof *nic);
    copy->device_attr = copy_bytes(nic->device_attr, sizeof *nic->device_attr);
    copy->bus_attr = copy_bytes(nic->bus_attr, sizeof *nic->bus_attr);
    copy->link_attr = copy_bytes(nic->link_attr, sizeof *nic->link_attr);
    if (copy->device_attr)
        copy->device_attr->name = copy_text(copy->device_attr->name);
    return copy;
}

static void free_nic(struct fid_nic *nic)
{
    if (!nic)
        return;
    if (nic->device_attr)
        free(nic->device_attr->name);
    free(nic->device_attr);
    free(nic->bus_attr);
    free(nic->link_attr);
    free(nic);
}

/* A copy of some attributes, or zeros in place of missing ones. */
static void *copy_attributes(const void *attributes, size_t size)
{
    return attributes ? copy_bytes(attributes, size) : allocate(size);
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    struct fi_info *copy = copy_attributes(info, sizeof *info);
    copy->next = NULL;
    copy->src_addr = copy_bytes(copy->src_addr, copy->src_addrlen);
    copy->dest_addr = copy_bytes(copy->dest_addr, copy->dest_addrlen);
    copy->tx_attr = copy_attributes(copy->tx_attr, sizeof *copy->tx_attr);
    copy->rx_attr = copy_attributes(copy->rx_attr, sizeof *copy->rx_attr);
    copy->ep_attr = copy_attributes(copy->ep_attr, sizeof *copy->ep_attr);
    copy->domain_attr = copy_attributes(copy->domain_attr, sizeof *copy->domain_attr);
    copy->domain_attr->name = copy_text(copy->domain_attr->name);
    copy->fabric_attr = copy_attributes(copy->fabric_attr, sizeof *copy->fabric_attr);
    copy->fabric_attr->name = copy_text(copy->fabric_attr->name);
    copy->fabric_attr->prov_name = copy_text(copy->fabric_attr->prov_name);
    copy->nic = copy_nic(copy->nic);
    return copy;
}

static void free_one(struct fi_info *info)
{
    if (info->domain_attr)
        free(info->domain_attr->name);
    if (info->fabric_attr) {
        free(info->fabric_attr->name);
        free(info->fabric_attr->prov_name);
    }
    free(info->src_addr);
    free(info->dest_addr);
    free(info->tx_attr);
    free(info->rx_attr);
    free(info->ep_attr);
    free(info->domain_attr);
    free(info->fabric_attr);
    free_nic(info->nic);
    free(info);
}

void fi_freeinfo(struct fi_info *info)
{
    while (info) {
        struct fi_info *next = info->next;
        free_one(info);
        info = next;
    }
}

static bool name_suits(const char *wanted, const char *name)
{
    return !wanted || !strcmp(wanted, name);
}

static int mr_mode_for(const struct fi_info *hints)
{
    return MR_MODE | (hints->caps & FI_HMEM ? FI_MR_HMEM : 0);
}

static bool asks_too_much(const struct fi_info *hints)
{
    uint64_t caps = BOTH_CAPS | REACH | (number_knob("EFA_DOUBLE_NO_HMEM", 0) ? 0 : FI_HMEM);
    return hints->caps & ~caps || hints->tx_attr->msg_order || hints->rx_attr->msg_order ||
           hints->tx_attr->comp_order || hints->rx_attr->comp_order ||
           hints->tx_attr->iov_limit > 1 || hints->tx_attr->rma_iov_limit > 1 ||
           hints->rx_attr->iov_limit > 1 || hints->ep_attr->max_msg_size > RMA_MAX ||
           hints->domain_attr->data_progress == FI_PROGRESS_AUTO;
}

static bool suits_efa(const struct fi_info *hints)
{
    return !asks_too_much(hints) && hints->mode & (FI_CONTEXT | FI_CONTEXT2) &&
           !(mr_mode_for(hints) & ~hints->domain_attr->mr_mode) &&
           (hints->ep_attr->type == FI_EP_UNSPEC || hints->ep_attr->type == FI_EP_RDM) &&
           (hints->addr_format == FI_FORMAT_UNSPEC || hints->addr_format == FI_ADDR_EFA) &&
           name_suits(hints->fabric_attr->prov_name, "efa");
}

static struct fid_nic *describe_nic(unsigned nic)
{
    char name[32];
    snprintf(name, sizeof name, "efa_%u", nic);
    return copy_nic(&(struct fid_nic){
        .fid.fclass = FI_CLASS_NIC,
        .device_attr = &(struct fi_device_attr){.name = name},
        .bus_attr = &(struct fi_bus_attr){.bus_type = FI_BUS_UNKNOWN},
        .link_attr =
            &(struct fi_link_attr){.mtu = SEND_MAX, .speed = 100000000000, .state = FI_LINK_UP},
    });
}

static void describe_endpoint(struct fi_info *info, const struct fi_info *hints)
{
    *info->tx_attr = (struct fi_tx_attr){
        .caps = info->caps & (TX_CAPS | FI_HMEM),
        .mode = info->mode,
        .op_flags = hints->tx_attr->op_flags,
        .size = TX_SIZE,
        .iov_limit = 1,
        .rma_iov_limit = 1,
    };
    *info->rx_attr = (struct fi_rx_attr){
        .caps = info->caps & (RX_CAPS | FI_HMEM),
        .mode = info->mode,
        .op_flags = hints->rx_attr->op_flags,
        .size = RX_SIZE,
        .iov_limit = 1,
    };
    *info->ep_attr = (struct fi_ep_attr){
        .type = FI_EP_RDM,
        .protocol = FI_PROTO_EFA,
        .max_msg_size = RMA_MAX,
        .tx_ctx_cnt = 1,
        .rx_ctx_cnt = 1,
    };
}

static void describe_domain(struct fi_info *info, const struct fi_info *hints, unsigned nic)
{
    char name[32];
    snprintf(name, sizeof name, "efa_%u-rdm", nic);
    *info->domain_attr = (struct fi_domain_attr){
        .name = copy_text(name),
        .threading = FI_THREAD_SAFE,
        .control_progress = FI_PROGRESS_MANUAL,
        .data_progress = FI_PROGRESS_MANUAL,
        .resource_mgmt = FI_RM_ENABLED,
        .av_type = FI_AV_TABLE,
        .mr_mode = mr_mode_for(hints),
        .mr_key_size = sizeof(uint32_t),
        .mr_iov_limit = 1,
        .mr_cnt = 1 << 18,
        .cq_cnt = 512,
        .ep_cnt = 256,
        .caps = info->caps & REACH,
    };
}

static struct fi_info *describe(const struct fi_info *hints, uint32_t version, bool direct,
                                unsigned nic)
{
    struct fi_info *info = fi_dupinfo(NULL);
    info->caps = BOTH_CAPS | hints->caps | (hints->caps & REACH ? 0 : REACH);
    info->mode = direct ? FI_CONTEXT2 : FI_CONTEXT;
    info->addr_format = FI_ADDR_EFA;
    info->src_addrlen = sizeof(struct address);
    info->src_addr = copy_bytes(&(struct address){.nic = nic}, sizeof(struct address));
    info->nic = describe_nic(nic);
    describe_endpoint(info, hints);
    describe_domain(info, hints, nic);
    *info->fabric_attr = (struct fi_fabric_attr){
        .name = copy_text(direct ? "efa-direct" : "efa"),
        .prov_name = copy_text("efa"),
        .prov_version = FI_VERSION(206, 0),
        .api_version = version,
    };
    return info;
}

/* Lists one fabric's NICs at `end`, and returns the list's new end. */
static struct fi_info **list_nics(struct fi_info **end, const struct fi_info *hints,
                                  uint32_t version, bool direct)
{
    uint64_t nics = number_knob("EFA_DOUBLE_NICS", 1);
    if (nics > NICS_MAX)
        die("EFA_DOUBLE_NICS is more than %d", NICS_MAX);
    for (unsigned nic = 0; nic < nics; nic++) {
        struct fi_info *info = describe(hints, version, direct, nic);
        if (name_suits(hints->fabric_attr->name, info->fabric_attr->name) &&
            name_suits(hints->domain_attr->name, info->domain_attr->name)) {
            *end = info;
            end = &info->next;
        } else {
            free_one(info);
        }
    }
    return end;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    *info = NULL;
    if (version > fi_version())
        return -FI_ENOSYS;
    struct fi_info *wanted = fi_dupinfo(hints);
    if (!hints) {
        wanted->mode = FI_CONTEXT | FI_CONTEXT2;
        wanted->domain_attr->mr_mode = MR_MODE;
    }
    if (!node && !service && suits_efa(wanted)) {
        struct fi_info **end = info;
        if (wanted->mode & FI_CONTEXT2)
            end = list_nics(end, wanted, version, true);
        list_nics(end, wanted, version, false);
    }
    free_one(wanted);
    return *info ? 0 : -FI_ENODATA;
}
