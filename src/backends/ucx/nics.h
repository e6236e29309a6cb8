/* The NICs that an agent's links keep to. They are its RDMA ports or, if it has none, the
 * interfaces of UCX's TCP transport. Each has a context, a target's worker and an initiator. */
#pragma once

#include "backends/ucx/initiator.h"
#include "backends/ucx/lineup.h"
#include "backends/ucx/target.h"

struct tow_ucx_nic {
    struct tow_ucx_card card;
    struct tow_ucx_initiator *initiator;

    /* An agent's only NIC has none of these. Its links use the main context's initiator. */
    struct tow_ucx_context context;
    struct tow_ucx_worker target;
    struct tow_ucx_homes homes; /* of `target` */
    struct tow_ucx_initiator own_initiator;
};

/* It does not change once it is open. */
struct tow_ucx_nics {
    struct tow_ucx_nic *at[TOW_RMA_NICS_MAX];
    unsigned count; /* 0 if the agent is to have no links */
    const struct tow_ucx_target *target;
};

/* Fills in zeroed `nics`, before any key is made. It leaves out a NIC that it cannot open, and logs
 * why. `initiator` is one of the main context's. */
void tow_ucx_nics_open(struct tow_ucx_nics *nics, struct tow_ucx_target *target,
                       struct tow_ucx_initiator *initiator);

/* Writes the lineup, if there are several NICs. */
void tow_ucx_nics_put_lineup(const struct tow_ucx_nics *nics, struct tow_writer *out);

/* Whether a peer with this lineup has any of the agent's own devices, and so is on this host. */
bool tow_ucx_nics_are_in(const struct tow_ucx_nics *nics, const struct tow_ucx_lineup *lineup);

/* Closes the NICs' own initiators, as tow_ucx_initiator_close() does. */
void tow_ucx_nics_close_initiators(struct tow_ucx_nics *nics);

/* Closes the NICs' contexts. The initiators and the target have been closed. */
void tow_ucx_nics_close(struct tow_ucx_nics *nics);

/* Call when no task or endpoint is left. */
void tow_ucx_nics_free(struct tow_ucx_nics *nics);
