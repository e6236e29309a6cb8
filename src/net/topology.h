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

/* Whether tow_topology_load() has succeeded. It loads nothing. */
bool tow_topology_is_loaded(void);

/* Loads the layout and sums it up in `text`, or fails with the reason that it is unknown. */
TOW_PRIVATE tow_status tow_topology_describe(char *text, size_t size);

/* The spot of a network interface, or of an RDMA device such as mlx5_0. A VLAN, a bond and any
 * other interface with no hardware of its own has none. */
const struct tow_spot *tow_spot_of_nic(const char *name);

/* The spot of a PCI device, given as in "0000:3b:00.0", in either case. */
const struct tow_spot *tow_spot_of_pci(const char *bus_id);

/* The NUMA node of the page at `address`. It makes at most one system call, and none on a host that
 * has one node. On other hosts, a page that has never been touched has no spot. */
const struct tow_spot *tow_spot_of_page(const void *address);

/* How far apart two spots are. It makes no system call. */
enum tow_distance tow_distance_between(const struct tow_spot *a, const struct tow_spot *b);
