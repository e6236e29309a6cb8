/* The way into the memory of the libcuda double. */
#include "double.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

typedef void *shadow_function(unsigned long long address, size_t size);

/* NULL until someone else has loaded the libcuda double, which is never unloaded. */
static shadow_function *find_shadow_function(void)
{
    static shadow_function *_Atomic found;
    if (found)
        return found;
    void *library = dlopen(text_knob("TOW_CUDA_LIB", "libcuda.so.1"), RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return NULL;
    found = (shadow_function *)dlsym(library, "cuda_double_shadow");
    dlclose(library);
    return found;
}

void *gpu_shadow(uint64_t address, size_t size)
{
    shadow_function *shadow = find_shadow_function();
    return shadow ? shadow(address, size) : (void *)address;
}

bool gpu_is_dmabuf(int fd)
{
    char path[64], target[128] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return readlink(path, target, sizeof target - 1) > 0 && strstr(target, "cuda-double-dmabuf");
}
