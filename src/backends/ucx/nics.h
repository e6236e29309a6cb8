/* The NICs that an agent's links keep to. They are its RDMA ports or, if it has none, the
 * interfaces of UCX's TCP transport. Each has a context, a target's worker and an initiator. */
#pragma once

#include "backends/ucx/instance.h"

/* Fills in the agent's NICs, before any key is made. It leaves out a NIC that it cannot open, and
 * logs why. */
void tow_ucx_nics_open(struct tow_ucx *ucx);

/* Writes the lineup, if there are several NICs. */
void tow_ucx_nics_put_lineup(const struct tow_rma_nics *nics, struct tow_writer *out);

/* Whether a peer with this lineup has any of the agent's own devices, and so is on this host. */
bool tow_ucx_nics_are_in(const struct tow_ucx *ucx, const struct tow_rma_lineup *lineup);

/* Closes the NICs' own initiators, as tow_rma_initiator_close() does. */
void tow_ucx_nics_close_initiators(struct tow_rma_nics *nics);

/* Closes the NICs' contexts. The initiators and the target have been closed. */
void tow_ucx_nics_close(struct tow_rma_nics *nics);

/* Call when no task or endpoint is left. */
void tow_ucx_nics_free(struct tow_rma_nics *nics);
