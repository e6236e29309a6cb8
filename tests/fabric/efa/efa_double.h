/* A double of libfabric with an EFA provider, as harsh as EFA may be. Load it with dlopen and
 * RTLD_LOCAL, and find libfabric's entry points and the functions below with dlsym. It has only the
 * calls that Towline makes. Its packets travel by a real libfabric's tcp provider, on 127.0.0.1.
 *
 * It reorders operations and completions, refuses one transmit in eight with -FI_EAGAIN, and aborts
 * the process when the caller breaks a rule. An endpoint serves its peers' reads and writes, and
 * acknowledges their sends, only while its own completion queue is being read.
 *
 * It has these hazards of EFA:
 * - A completion queue must be polled. Any wait object but FI_WAIT_NONE aborts.
 * - A read or write that fails because its peer is gone or a NIC is dead also adds an error to the
 *   endpoint's event queue, and aborts if none is bound.
 * - Once a send has failed, the endpoint's later sends to that address complete but are never
 *   delivered. The same holds once an address that it has sent to is removed and inserted again.
 * - A send aborts if it has FI_DELIVERY_COMPLETE, with which it might never end. Every send also
 *   has its endpoint's tx_attr->op_flags, which fi_getinfo copies from the hints.
 * - A read or write whose local buffer is GPU memory returns -FI_EINVAL, unless
 *   FI_OPT_CUDA_API_PERMITTED was set to false before fi_enable.
 *
 *   EFA_DOUBLE_LIB=path      the real libfabric (libfabric.so.1)
 *   EFA_DOUBLE_NICS=n        how many NICs fi_getinfo lists, as efa_0-rdm and so on (1, at most 32)
 *   EFA_DOUBLE_SEED=n        seeds the delays and refusals of each new completion queue (1)
 *   EFA_DOUBLE_NO_HMEM=1     fi_getinfo finds nothing for hints with FI_HMEM
 *   EFA_DOUBLE_NO_P2P=1      fi_setopt refuses a false FI_OPT_CUDA_API_PERMITTED with
 *                            -FI_EOPNOTSUPP; GPU memory registers, but every access to it fails
 *   EFA_DOUBLE_NO_DMABUF=1   fi_mr_regattr refuses FI_MR_DMABUF with -FI_EOPNOTSUPP
 *   EFA_DOUBLE_FAULTS=path   a directory, which each new endpoint watches for the files below
 *   TOW_CUDA_LIB=path        the double of libcuda that GPU memory comes from (libcuda.so.1)
 *
 * An endpoint takes up to a millisecond to notice that one of these files has come or gone:
 *   efa_N.dead     operations from or to NIC N end with FI_EHOSTUNREACH
 *   efa_N.silent   operations from or to NIC N stand still, and go on when the file is removed */
#pragma once

#include <stdint.h>

enum efa_double_event {
    /* A send overtakes an older operation at its sender, or an older message at its receiver. It
     * counts in the process where that happens. */
    EFA_DOUBLE_REORDERED_SENDS,
    /* A completion overtakes an older completion. */
    EFA_DOUBLE_REORDERED_COMPLETIONS,
    /* An operation is refused with -FI_EAGAIN. */
    EFA_DOUBLE_EAGAINS,
    /* Memory is registered with FI_MR_DMABUF. */
    EFA_DOUBLE_DMABUFS,
    /* An endpoint is opened. */
    EFA_DOUBLE_ENDPOINTS,
    EFA_DOUBLE_EVENTS
};

#pragma GCC visibility push(default)

/* The bytes of the reads and writes that this process has posted on a NIC, and that succeeded. */
uint64_t efa_double_bytes(unsigned nic);

/* The registrations of GPU memory that are open on a NIC. */
uint64_t efa_double_gpu_keys(unsigned nic);

/* How often an event has happened in this process. */
uint64_t efa_double_count(enum efa_double_event event);

#pragma GCC visibility pop
