/* The wheel's UCX was built on the newest rdma-core, and has to load on the host's, which may be as
 * old as version 28. So bundle_ucx.py points its calls of later functions here. Each calls the
 * host's function if there is one, and otherwise answers as a device without the feature would. */
#include <errno.h>
#include <stddef.h>
#include <stdint.h>

/* Declares the host's function, which may be NULL, and ours. */
#define RECENT(type, name, parameters)                                                             \
    __attribute__((weak)) type name parameters;                                                    \
    type towline_##name parameters;                                                                \
    type towline_##name parameters

static int unsupported(void)
{
    errno = EOPNOTSUPP;
    return EOPNOTSUPP;
}

static void *no_region(void)
{
    errno = EOPNOTSUPP;
    return NULL;
}

/* A weak name is looked up once, as its library loads, and libmlx5 comes later than libibverbs. So
 * this file is compiled once for each. */
#ifndef FOR_MLX5

RECENT(int, ibv_get_device_index, (void *device))
{
    return ibv_get_device_index ? ibv_get_device_index(device) : -1;
}

RECENT(int, ibv_query_ece, (void *queue, void *options))
{
    return ibv_query_ece ? ibv_query_ece(queue, options) : unsupported();
}

RECENT(int, ibv_set_ece, (void *queue, void *options))
{
    return ibv_set_ece ? ibv_set_ece(queue, options) : unsupported();
}

RECENT(void *, ibv_reg_dmabuf_mr,
       (void *domain, uint64_t offset, size_t length, uint64_t address, int fd, int access))
{
    return ibv_reg_dmabuf_mr ? ibv_reg_dmabuf_mr(domain, offset, length, address, fd, access)
                             : no_region();
}

/* 0 is IBV_FORK_DISABLED. */
RECENT(int, ibv_is_fork_initialized, (void))
{
    return ibv_is_fork_initialized ? ibv_is_fork_initialized() : 0;
}

RECENT(int, ibv_query_port_speed, (void *context, uint32_t port, uint64_t *speed))
{
    return ibv_query_port_speed ? ibv_query_port_speed(context, port, speed) : unsupported();
}

#else

RECENT(int, mlx5dv_get_data_direct_sysfs_path, (void *context, char *path, size_t size))
{
    return mlx5dv_get_data_direct_sysfs_path
               ? mlx5dv_get_data_direct_sysfs_path(context, path, size)
               : unsupported();
}

RECENT(void *, mlx5dv_reg_dmabuf_mr,
       (void *domain, uint64_t offset, size_t length, uint64_t address, int fd, int access,
        int mlx5_access))
{
    return mlx5dv_reg_dmabuf_mr
               ? mlx5dv_reg_dmabuf_mr(domain, offset, length, address, fd, access, mlx5_access)
               : no_region();
}

#endif
