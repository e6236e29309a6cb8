/* What the devices say of themselves. */
#include "double.h"

#include <stdio.h>

int gpu_of(int device)
{
    const char *gpus = getenv("CUDA_DOUBLE_GPUS");
    return gpus && (size_t)device < strlen(gpus) ? gpus[device] - '0' : device;
}

int device_of(int gpu)
{
    int device = DEVICES - 1;
    while (device >= 0 && gpu_of(device) != gpu)
        device--;
    return device;
}

bool can_reach(int device, int gpu)
{
    return gpu_of(device) == gpu || !knob("CUDA_DOUBLE_NO_PEER_ACCESS");
}

CUresult cuDeviceGetCount(int *count)
{
    CUresult result = started();
    if (!result)
        *count = DEVICES;
    return result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    CUresult result = check_device(ordinal);
    if (!result)
        *device = ordinal;
    return result;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    CUresult result = check_device(device) ?: size > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        snprintf(name, size, "Test double %d", device);
    return result;
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
    CUresult result = check_device(device) ?: size > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        snprintf(text, size, "0000:%02X:00.0", BUS_FIRST + gpu_of(device));
    return result;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    memset(uuid, 0xd0 + gpu_of(device), sizeof *uuid);
    return check_device(device);
}

CUresult cuDeviceTotalMem(size_t *size, CUdevice device)
{
    *size = DEVICE_MEMORY;
    return check_device(device);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    *can = device != peer && !knob("CUDA_DOUBLE_NO_PEER_ACCESS");
    return check_device(device) ?: check_device(peer);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        *value = 1;
        break;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        *value = knob("CUDA_DOUBLE_FABRIC");
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = 9;
        break;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        *value = BUS_FIRST + gpu_of(device);
        break;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
        *value = 0;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return check_device(device);
}
