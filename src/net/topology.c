/* hwloc is asked once. What it finds is copied into two tables, which never change afterwards. */
#include "net/topology.h"

#include "base/library.h"
#include "base/placement.h"

#include <ctype.h>
#include <hwloc.h>

/* hwloc's functions, without their prefix hwloc_. Version 2.1 has them all. */
// clang-format off
#define FUNCTIONS(X) \
    X(topology_init) X(topology_set_flags) X(topology_set_components) X(topology_set_type_filter) \
    X(topology_load) X(topology_destroy) X(get_nbobjs_by_depth) X(get_obj_by_depth) X(bitmap_isset)
// clang-format on
#define POINTER(name) __typeof__(hwloc_##name) *(name);
#define SYMBOL(name) {"hwloc_" #name, offsetof(struct functions, name)},

/* hwloc 2.8's flags NO_DISTANCES, NO_MEMATTRS and NO_CPUKINDS, which older headers lack. */
#define WITHOUT_EXTRAS (7UL << 7)

struct tow_spot {
    /* A bit for each NUMA node that it is close to. Past 64 nodes the bits are shared, which can
     * only make a far spot seem near. */
    uint64_t nodes;

    /* Stands for the port of a CPU that it hangs from, or is 0. Two devices can share a port only
     * through a PCIe switch. */
    unsigned port;
};

/* A NIC by its name, or a PCI device by its bus id in lower case. */
struct device {
    char name[64];
    struct tow_spot spot;
};

struct node {
    unsigned number; /* the kernel's */
    struct tow_spot spot;
};

static struct functions {
    FUNCTIONS(POINTER)
} hw;

static struct node *nodes;
static struct device *devices; /* sorted by name */
static size_t node_count, device_count, nic_count;
static atomic_bool is_loaded;

/* Leaves out all that is slow or has side effects. The component `x86` binds the thread to each
 * core in turn, and those for GPUs start their drivers. `linux` finds the PCI devices by itself.
 * Without caches and cores, hwloc also has no occasion to complain about a BIOS on stderr. */
static void restrict_search(hwloc_topology_t topology)
{
    static const char *const unwanted[] = {"x86",    "pci",  "cuda",      "nvml",
                                           "opencl", "rsmi", "levelzero", "gl"};
    for (size_t i = 0; i < TOW_COUNT(unwanted); i++)
        hw.topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    for (hwloc_obj_type_t type = HWLOC_OBJ_L1CACHE; type <= HWLOC_OBJ_L3ICACHE; type++)
        hw.topology_set_type_filter(topology, type, HWLOC_TYPE_FILTER_KEEP_NONE);
    hw.topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_NONE);
    hw.topology_set_type_filter(topology, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    hw.topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    hw.topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);

    /* A NIC may be on a node that the process's cgroup does not allow. */
    unsigned long flags = HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED;
    if (hw.topology_set_flags(topology, flags | WITHOUT_EXTRAS) != 0)
        hw.topology_set_flags(topology, flags);
}

static struct tow_spot locate(hwloc_obj_t object)
{
    struct tow_spot spot = {0};
    for (; !object->nodeset; object = object->parent) {
        if (object->type == HWLOC_OBJ_BRIDGE &&
            object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI)
            spot.port = object->logical_index + 1;
    }
    for (size_t i = 0; i < node_count; i++)
        spot.nodes |= (uint64_t)(hw.bitmap_isset(object->nodeset, nodes[i].number) != 0) << i % 64;
    return spot;
}

static bool is_nic(hwloc_obj_t object)
{
    return object->name && (object->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK ||
                            object->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS);
}

static int by_name(const void *name, const void *device)
{
    return strcmp(name, ((const struct device *)device)->name);
}

static tow_status copy_tables(hwloc_topology_t topology)
{
    unsigned pci_count = hw.get_nbobjs_by_depth(topology, HWLOC_TYPE_DEPTH_PCI_DEVICE);
    unsigned os_count = hw.get_nbobjs_by_depth(topology, HWLOC_TYPE_DEPTH_OS_DEVICE);
    node_count = hw.get_nbobjs_by_depth(topology, HWLOC_TYPE_DEPTH_NUMANODE);
    nodes = calloc(node_count + 1, sizeof(*nodes));
    devices = calloc((size_t)pci_count + os_count + 1, sizeof(*devices));
    if (!nodes || !devices)
        return tow_fail_memory();
    for (unsigned i = 0; i < node_count; i++) {
        hwloc_obj_t node = hw.get_obj_by_depth(topology, HWLOC_TYPE_DEPTH_NUMANODE, i);
        nodes[i] = (struct node){node->os_index, {.nodes = UINT64_C(1) << i % 64}};
    }
    for (unsigned i = 0; i < pci_count; i++) {
        hwloc_obj_t object = hw.get_obj_by_depth(topology, HWLOC_TYPE_DEPTH_PCI_DEVICE, i);
        const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
        struct device *device = &devices[device_count++];
        snprintf(device->name, sizeof(device->name), "%04x:%02x:%02x.%x", pci->domain, pci->bus,
                 pci->dev, pci->func);
        device->spot = locate(object);
    }
    for (unsigned i = 0; i < os_count; i++) {
        hwloc_obj_t object = hw.get_obj_by_depth(topology, HWLOC_TYPE_DEPTH_OS_DEVICE, i);
        if (!is_nic(object))
            continue;
        struct device *device = &devices[device_count++];
        tow_text_copy(device->name, sizeof(device->name), object->name);
        device->spot = locate(object);
        nic_count++;
    }
    qsort(devices, device_count, sizeof(*devices), by_name); /* each starts with its name */
    return TOW_OK;
}

static tow_status read_host(void)
{
    hwloc_topology_t topology;
    if (hw.topology_init(&topology) != 0)
        return tow_fail_errno(TOW_ERR_UNSUPPORTED, errno, "hwloc cannot start");
    restrict_search(topology);
    tow_status status =
        hw.topology_load(topology) == 0
            ? copy_tables(topology)
            : tow_fail_errno(TOW_ERR_UNSUPPORTED, errno, "hwloc cannot read this host's layout");
    hw.topology_destroy(topology);
    is_loaded = status == TOW_OK;
    return status;
}

tow_status tow_topology_load(void)
{
    static const struct tow_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    static struct tow_library library = {
        "TOW_HWLOC_LIB", {"libhwloc.so.15"}, symbols, TOW_COUNT(symbols), &hw, read_host};
    return tow_library_load(&library);
}

bool tow_topology_is_loaded(void)
{
    return is_loaded;
}

tow_status tow_topology_describe(char *text, size_t size)
{
    tow_status status = tow_topology_load();
    if (status == TOW_OK)
        snprintf(text, size, "%zu NUMA node%s, %zu network device%s", node_count,
                 node_count == 1 ? "" : "s", nic_count, nic_count == 1 ? "" : "s");
    return status;
}

const struct tow_spot *tow_spot_of_nic(const char *name)
{
    const struct device *device =
        is_loaded ? bsearch(name, devices, device_count, sizeof(*devices), by_name) : NULL;
    return device ? &device->spot : NULL;
}

const struct tow_spot *tow_spot_of_pci(const char *bus_id)
{
    char name[sizeof(devices->name)] = "";
    for (size_t i = 0; bus_id[i] && i < sizeof(name) - 1; i++)
        name[i] = (char)tolower((unsigned char)bus_id[i]);
    return tow_spot_of_nic(name);
}

const struct tow_spot *tow_spot_of_page(const void *address)
{
    if (!is_loaded)
        return NULL;
    if (node_count == 1)
        return &nodes[0].spot;
    int number = tow_node_of_page(address);
    for (size_t i = 0; number >= 0 && i < node_count; i++) {
        if (nodes[i].number == (unsigned)number)
            return &nodes[i].spot;
    }
    return NULL;
}

enum tow_distance tow_distance_between(const struct tow_spot *a, const struct tow_spot *b)
{
    if (!a || !b || !a->nodes || !b->nodes)
        return TOW_NEAR;
    if (a->port && a->port == b->port)
        return TOW_BESIDE;
    return a->nodes & b->nodes ? TOW_NEAR : TOW_FAR;
}
