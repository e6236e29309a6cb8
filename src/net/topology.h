/* Where this host's NICs, GPUs and memory are, from hwloc. Every function is thread-safe. */
#pragma once

#include "base/error.h"

/* A place in the host. It lasts as long as the process. NULL stands for a place that is unknown. */
struct tow_spot;

enum tow_distance {
    TOW_BESIDE, /* under one PCIe switch */
    TOW_NEAR,   /* on one NUMA node, or unknown */
    TOW_FAR
};

/* Reads the host's layout, unless that has been tried. It can take a second. Until it has
 * succeeded, every spot is unknown. */
tow_status tow_topology_load(void);

/* The spot of a network interface, or of an RDMA device such as mlx5_0. */
const struct tow_spot *tow_spot_of_nic(const char *name);

/* The spot of a PCI device, given as in "0000:3b:00.0". */
const struct tow_spot *tow_spot_of_pci(const char *bus_id);

/* The NUMA node of the page at `address`. It makes at most one system call, and none on a host that
 * has one node. */
const struct tow_spot *tow_spot_of_page(const void *address);

/* How far apart two spots are. It makes no system call. */
enum tow_distance tow_distance_between(const struct tow_spot *a, const struct tow_spot *b);
