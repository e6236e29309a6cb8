/* The smallest entry points, the counters, and helpers for every part. */
#include "double.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

_Atomic uint64_t event_counts[EFA_DOUBLE_EVENTS], rma_bytes[NICS_MAX], gpu_keys[NICS_MAX];

uint64_t efa_double_bytes(unsigned nic)
{
    return nic < NICS_MAX ? rma_bytes[nic] : 0;
}

uint64_t efa_double_gpu_keys(unsigned nic)
{
    return nic < NICS_MAX ? gpu_keys[nic] : 0;
}

uint64_t efa_double_count(enum efa_double_event event)
{
    return (unsigned)event < EFA_DOUBLE_EVENTS ? event_counts[event] : 0;
}

uint32_t fi_version(void)
{
    return FI_VERSION(2, 6);
}

const char *fi_strerror(int error)
{
    switch (abs(error)) {
    case FI_ETOOSMALL:
        return "The buffer is too small";
    case FI_EOPBADSTATE:
        return "The object is in the wrong state";
    case FI_EAVAIL:
        return "An error completion is waiting";
    case FI_EBADFLAGS:
        return "The flags are not supported";
    case FI_ENOCQ:
        return "No completion queue is bound";
    case FI_ENOAV:
        return "No address vector is bound";
    case FI_ETRUNC:
        return "The message is truncated";
    default:
        return strerror(abs(error));
    }
}

void die(const char *format, ...)
{
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "efa double: %s\n", reason);
    abort();
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        die("out of memory");
    return memory;
}

const char *text_knob(const char *variable, const char *otherwise)
{
    const char *value = getenv(variable);
    return value && *value ? value : otherwise;
}

uint64_t number_knob(const char *variable, uint64_t otherwise)
{
    const char *value = text_knob(variable, NULL);
    if (!value)
        return otherwise;
    char *end;
    uint64_t number = strtoull(value, &end, 10);
    if (*end)
        die("%s is '%s', which is not a number", variable, value);
    return number;
}

uint64_t time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

uint64_t unique_number(void)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        die("getrandom: %s", strerror(errno));
    return number;
}
