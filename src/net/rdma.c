#include "net/rdma.h"

#include "base/error.h"
#include "base/log.h"
#include "base/os.h"
#include "net/ucx_syntax.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define DEVICES "/sys/class/infiniband/"
#define NODES "/sys/class/infiniband_verbs/"
#define AMAZON "0x1d0f" /* as a PCI vendor */

enum {
    LINE_SIZE = 64,
    STATE_ACTIVE = '4'
};

/* The paths that match a pattern. The caller frees them with globfree(). */
static TOW_PRINTF(1, 2) glob_t list_paths(const char *format, ...)
{
    char pattern[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(pattern, sizeof(pattern), format, arguments);
    va_end(arguments);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found;
}

/* Reads the first line of the file `name` in `directory`. It is empty if there is none. */
static const char *read_line(const char *directory, const char *name, char *line)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s%s", directory, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, line, LINE_SIZE - 1);
    tow_close(&fd);
    line[size > 0 ? size : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return line;
}

static const char *last_part(const char *path)
{
    return strrchr(path, '/') + 1;
}

static void describe_port(const char *path, struct tow_rdma_port *port)
{
    char state[LINE_SIZE];
    const char *device = path + strlen(DEVICES);
    snprintf(port->device, sizeof(port->device), "%.*s", (int)strcspn(device, "/"), device);
    port->number = (unsigned)strtoul(last_part(path), NULL, 10);
    snprintf(port->name, sizeof(port->name), "%.*s:%u", (int)strcspn(device, "/"), device,
             port->number);
    port->is_active = *read_line(path, "/state", state) == STATE_ACTIVE;
}

bool tow_rdma_find(bool (*test)(const struct tow_rdma_port *port, void *arg), void *arg,
                   struct tow_rdma_port *port)
{
    glob_t ports = list_paths(DEVICES "*/ports/*");
    bool found = false;
    for (size_t i = 0; !found && i < ports.gl_pathc; i++) {
        describe_port(ports.gl_pathv[i], port);
        found = test(port, arg);
    }
    globfree(&ports);
    return found;
}

static bool is_active(const struct tow_rdma_port *port, void *arg)
{
    return port->is_active;
}

bool tow_rdma_find_active(struct tow_rdma_port *port)
{
    return tow_rdma_find(is_active, NULL, port);
}

static bool is_port_active(const char *name)
{
    char path[NAME_MAX], state[LINE_SIZE];
    int length = (int)strcspn(name, ":");
    snprintf(path, sizeof(path), DEVICES "%.*s/ports/%s", length, name,
             name[length] ? name + length + 1 : "1");
    return *read_line(path, "/state", state) == STATE_ACTIVE;
}

/* Writes the name of the device's node, such as uverbs0. If sysfs lacks it, `node` stays. */
static void find_node(const char *device, char *node, size_t size)
{
    char owner[LINE_SIZE];
    glob_t nodes = list_paths(NODES "uverbs*");
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        if (strcmp(read_line(nodes.gl_pathv[i], "/ibdev", owner), device) == 0)
            tow_text_copy(node, size, last_part(nodes.gl_pathv[i]));
    }
    globfree(&nodes);
}

tow_status tow_rdma_check_access(const struct tow_rdma_port *port)
{
    char node[LINE_SIZE] = "uverbs*";
    if (port)
        find_node(port->device, node, sizeof(node));
    glob_t nodes = list_paths("/dev/infiniband/%s", node);
    bool exists = nodes.gl_pathc, opens = false;
    for (size_t i = 0; i < nodes.gl_pathc; i++)
        opens |= access(nodes.gl_pathv[i], R_OK | W_OK) == 0;
    globfree(&nodes);
    if (opens)
        return TOW_OK;
    if (exists)
        return tow_fail(TOW_ERR_NO_ROUTE,
                        "this process may not open /dev/infiniband/%s; let its user read and write "
                        "it, and give a container the device (Docker: --device /dev/infiniband)",
                        node);
    return tow_fail(TOW_ERR_NO_ROUTE,
                    "there is no /dev/infiniband/%s; pass it into the container (Docker: --device "
                    "/dev/infiniband, Kubernetes: request an RDMA resource), or load ib_uverbs",
                    node);
}

/* Adds an interface, and the bonds, VLANs and bridges that are stacked on it. */
static void add_interface(const char *name, struct tow_writer *names)
{
    if (!*name || names->failed || (names->size && tow_ucx_list_names((char *)names->data, name)))
        return;
    tow_put_format(names, "%s,", name);
    glob_t uppers = list_paths("/sys/class/net/%s/upper_*", name);
    for (size_t i = 0; i < uppers.gl_pathc; i++)
        add_interface(last_part(uppers.gl_pathv[i]) + strlen("upper_"), names);
    globfree(&uppers);
}

/* A RoCE port has a table of its addresses, which names the interface of each address. */
static void add_interfaces_of_addresses(const struct tow_rdma_port *port, struct tow_writer *names)
{
    char name[LINE_SIZE];
    glob_t entries =
        list_paths(DEVICES "%s/ports/%u/gid_attrs/ndevs/*", port->device, port->number);
    for (size_t i = 0; i < entries.gl_pathc; i++)
        add_interface(read_line(entries.gl_pathv[i], "", name), names);
    globfree(&entries);
}

/* IPoIB's interfaces belong to the same card as the port. If the card has several ports, each
 * interface says which port it is on, counting from 0. */
static void add_interfaces_of_card(const struct tow_rdma_port *port, struct tow_writer *names)
{
    char number[LINE_SIZE];
    glob_t ports = list_paths(DEVICES "%s/ports/*", port->device);
    glob_t interfaces = list_paths(DEVICES "%s/device/net/*", port->device);
    for (size_t i = 0; i < interfaces.gl_pathc; i++) {
        const char *path = interfaces.gl_pathv[i];
        if (ports.gl_pathc == 1 ||
            strtoul(read_line(path, "/dev_port", number), NULL, 10) + 1 == port->number)
            add_interface(last_part(path), names);
    }
    globfree(&interfaces);
    globfree(&ports);
}

void tow_rdma_add_interfaces(const struct tow_rdma_port *port, struct tow_writer *names)
{
    add_interfaces_of_addresses(port, names);
    add_interfaces_of_card(port, names);
}

static bool is_active_efa(const struct tow_rdma_port *port, void *arg)
{
    char directory[sizeof(DEVICES) + sizeof(port->device)], vendor[LINE_SIZE];
    snprintf(directory, sizeof(directory), DEVICES "%s", port->device);
    return port->is_active && strcmp(read_line(directory, "/device/vendor", vendor), AMAZON) == 0;
}

bool tow_rdma_has_efa(void)
{
    return tow_rdma_find(is_active_efa, NULL, &(struct tow_rdma_port){0});
}

static atomic_bool warned;

void tow_rdma_note_used(void)
{
    warned = true;
}

void tow_rdma_warn_unused(void)
{
    struct tow_rdma_port port;
    if (!warned && tow_rdma_find_active(&port) && !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN,
                "RDMA port %s is active, but transfers will not use RDMA, which can make them many "
                "times slower: %s",
                port.name, tow_last_error());
}

/* An interface's flag IFF_RUNNING can lag a second behind its carrier, so this asks the driver. */
static bool has_lost_carrier(const char *interface)
{
    struct ethtool_value carrier = {.cmd = ETHTOOL_GLINK};
    struct ifreq request = {.ifr_data = (char *)&carrier};
    tow_text_copy(request.ifr_name, sizeof(request.ifr_name), interface);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool has_lost =
        fd >= 0 && (ioctl(fd, SIOCETHTOOL, &request) == 0 ? !carrier.data : errno == ENODEV);
    tow_close(&fd);
    return has_lost;
}

bool tow_named_nic_is_down(const char *name)
{
    return strchr(name, ':') ? !is_port_active(name) : has_lost_carrier(name);
}
