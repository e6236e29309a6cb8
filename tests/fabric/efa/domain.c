/* Fabrics and domains. */
#include "double.h"

static int domain_close(struct fid *fid)
{
    struct domain *domain = (struct domain *)fid;
    unsigned objects = domain->objects;
    if (objects)
        die("the domain of efa_%u is closed with %u objects open", domain->nic, objects);
    domain->fabric->objects--;
    pthread_mutex_destroy(&domain->lock);
    free(domain);
    return 0;
}

/* The N of efa_N-rdm, or NICS_MAX for any other name. */
static unsigned nic_named(const char *name)
{
    if (!name || strncmp(name, "efa_", 4) != 0)
        return NICS_MAX;
    char *end;
    unsigned long nic = strtoul(name + 4, &end, 10);
    return nic < NICS_MAX && !strcmp(end, "-rdm") ? nic : NICS_MAX;
}

static int domain_open(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **opened,
                       void *context)
{
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = domain_close};
    static struct fi_ops_mr memory_calls = {.size = sizeof memory_calls, .regattr = region_open};
    static struct fi_ops_domain calls = {
        .size = sizeof calls,
        .av_open = av_open,
        .cq_open = cq_open,
        .endpoint = endpoint_open,
    };
    unsigned nic = nic_named(info->domain_attr->name);
    if (nic == NICS_MAX)
        return -FI_EINVAL;
    struct domain *domain = allocate(sizeof *domain);
    domain->fid =
        (struct fid_domain){{FI_CLASS_DOMAIN, context, &base_calls}, &calls, &memory_calls};
    domain->fabric = (struct fabric *)fid;
    domain->nic = nic;
    domain->caps = info->caps;
    pthread_mutex_init(&domain->lock, NULL);
    domain->fabric->objects++;
    *opened = &domain->fid;
    return 0;
}

static int fabric_close(struct fid *fid)
{
    struct fabric *fabric = (struct fabric *)fid;
    if (fabric->objects)
        die("a fabric is closed before its domains and event queues");
    free(fabric);
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = fabric_close};
    static struct fi_ops_fabric calls = {
        .size = sizeof calls,
        .domain = domain_open,
        .eq_open = eq_open,
    };
    if (!attr || !attr->name)
        return -FI_EINVAL;
    if (strcmp(attr->name, "efa") != 0)
        die("the fabric %s is opened, but only the fabric efa works", attr->name);
    struct fabric *fabric = allocate(sizeof *fabric);
    fabric->fid =
        (struct fid_fabric){{FI_CLASS_FABRIC, context, &base_calls}, &calls, attr->api_version};
    *opened = &fabric->fid;
    return 0;
}
