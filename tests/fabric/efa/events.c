/* Event queues. They hold only errors, which are all alike, so a count stands for them. */
#include "double.h"

void eq_add_error(struct eq *eq)
{
    if (!eq)
        die("a read or write cannot reach its peer, and the endpoint has no event queue");
    eq->errors++;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
    struct eq *eq = (struct eq *)fid;
    unsigned errors = eq->errors;
    do {
        if (!errors)
            return -FI_EAGAIN;
    } while (!atomic_compare_exchange_weak(&eq->errors, &errors, errors - 1));
    *entry = (struct fi_eq_err_entry){
        .err = FI_EIO,
        .err_data = entry->err_data_size ? entry->err_data : NULL,
    };
    return sizeof *entry;
}

static int eq_close(struct fid *fid)
{
    struct eq *eq = (struct eq *)fid;
    if (eq->endpoints)
        die("an event queue is closed before its endpoint");
    eq->fabric->objects--;
    free(eq);
    return 0;
}

int eq_open(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **opened, void *context)
{
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = eq_close};
    static struct fi_ops_eq calls = {.size = sizeof calls, .readerr = eq_readerr};
    if (attr->wait_obj != FI_WAIT_NONE)
        return -FI_ENOSYS;
    struct eq *eq = allocate(sizeof *eq);
    eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &base_calls}, &calls};
    eq->fabric = (struct fabric *)fid;
    eq->fabric->objects++;
    *opened = &eq->fid;
    return 0;
}
