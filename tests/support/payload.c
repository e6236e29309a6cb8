#include "support/payload.h"

#include "base/crc.h"
#include "net/net.h"

atomic_bool payload_is_unordered;

#ifdef __SANITIZE_THREAD__

void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

static bool look_away(void)
{
    bool unordered = atomic_load_explicit(&payload_is_unordered, memory_order_relaxed);
    if (unordered)
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    return unordered;
}

static void look_back(bool *unordered)
{
    if (*unordered)
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

/* The linker's --wrap sends the library's calls here. */
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    __attribute__((visibility("default"))) type __wrap_##name parameters;                          \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        bool unordered __attribute__((cleanup(look_back))) = look_away();                          \
        return __real_##name arguments;                                                            \
    }

WRAP(void, tow_copy, (const struct tow_move *m, size_t n, bool s), (m, n, s))
WRAP(void, tow_copy_strided, (const struct tow_strided_move *m, bool s), (m, s))
WRAP(tow_status, tow_copy_checked, (const struct tow_move *m, size_t n), (m, n))
WRAP(uint32_t, tow_crc32c_moving, (uint32_t c, const struct tow_summed_move *j), (c, j))
WRAP(ssize_t, tow_socket_send, (int fd, const struct iovec *v, size_t n), (fd, v, n))
WRAP(ssize_t, tow_socket_receive, (int fd, const struct iovec *v, size_t n), (fd, v, n))
WRAP(ssize_t, preadv, (int fd, const struct iovec *v, int n, off_t at), (fd, v, n, at))
WRAP(ssize_t, pwritev, (int fd, const struct iovec *v, int n, off_t at), (fd, v, n, at))
WRAP(ssize_t, process_vm_readv,
     (pid_t p, const void *l, size_t m, const void *r, size_t n, size_t f), (p, l, m, r, n, f))

#endif
