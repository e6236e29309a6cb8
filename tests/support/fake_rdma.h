/* A stand-in for RDMA hardware: the files that the kernel shows for it, in a mount namespace of the
 * test's own. Towline believes them. UCX asks the kernel's driver, and so finds no device. */
#pragma once

/* Call before any thread starts. It hides the real devices, and exits with status 77 if the system
 * allows no mount namespace. */
void fake_rdma_begin(void);

/* Removes all the devices. */
void fake_rdma_clear(void);

/* Adds a port. With the first port of a device comes its node in /dev/infiniband. */
void fake_rdma_add(const char *device, int port, const char *state);

/* Runs a shell command, which must succeed, in /sys/class/infiniband. */
void fake_rdma_edit(const char *command);
