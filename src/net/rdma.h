/* The host's RDMA ports, as sysfs shows them. Nothing here needs UCX or rdma-core. */
#pragma once

#include "base/codec.h"

struct tow_rdma_port {
    char name[96];   /* as UCX spells it, such as mlx5_0:1 */
    char device[64]; /* such as mlx5_0 */
    unsigned number;
    bool is_active;
};

/* Calls `test` for each port, in the order of their names, until it returns true. `*port` holds the
 * last port that was tested. */
TOW_PRIVATE bool tow_rdma_find(bool (*test)(const struct tow_rdma_port *port, void *arg), void *arg,
                               struct tow_rdma_port *port);

/* Finds the first active port. If there is none, `*port` holds the last port, or is left alone. */
TOW_PRIVATE bool tow_rdma_find_active(struct tow_rdma_port *port);

/* Whether any active port belongs to one of AWS's EFA devices. */
TOW_PRIVATE bool tow_rdma_has_efa(void);

/* Whether an RDMA port such as mlx5_0:1, or an interface, has lost its carrier or is gone. */
bool tow_named_nic_is_down(const char *name);

/* Fails with the cause and the cure unless this process may open the port's node in
 * /dev/infiniband. For NULL, or if sysfs does not say which node that is, any node will do. */
TOW_PRIVATE tow_status tow_rdma_check_access(const struct tow_rdma_port *port);

/* Adds the network interfaces that send through the port to `names`, a string that has a comma
 * after each name. Its terminating zero is not counted in the size. */
void tow_rdma_add_interfaces(const struct tow_rdma_port *port, struct tow_writer *names);

/* If a port is active, warns that transfers will not use it, and gives this thread's last error as
 * the reason. It warns at most once in a process. */
void tow_rdma_warn_unused(void);

/* A route uses RDMA, so that warning is not due. */
void tow_rdma_note_used(void);
