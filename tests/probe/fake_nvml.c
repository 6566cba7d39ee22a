/* A stand-in for libnvidia-ml.so.1. It writes at the byte offsets that nvml.h gives, so it shares
 * no declaration with the code under test. The first digit of a UUID picks the GPU: 1 has direct
 * links, 2 a visible switch, 3 and 4 hidden switches in two cliques of one cluster. */
#include <stdint.h>
#include <string.h>

#pragma GCC visibility push(default)

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6 };

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *gpu)
{
    if (strlen(uuid) != 40 || strncmp(uuid, "GPU-", 4) != 0 || !strchr("1234", uuid[4]))
        return NOT_FOUND;
    *gpu = uuid[4] - '0';
    return 0;
}

int nvmlDeviceGetNvLinkState(intptr_t gpu, unsigned link, int *active)
{
    if (link >= (gpu == 1 ? 6 : 18))
        return INVALID_ARGUMENT;
    *active = gpu != 1 || link != 2;
    return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(intptr_t gpu, unsigned link, char *pci)
{
    (void)link;
    if (gpu == 3)
        return NOT_SUPPORTED;
    memset(pci, gpu == 4 ? 0xff : 0, 68);
    memcpy(pci + 36, gpu == 4 ? "FFFFFFFF:FF:FF.0" : "00000000:3B:00.0", 17);
    return 0;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(intptr_t gpu, unsigned link, int *type)
{
    *type = gpu == 2 ? 2 : link == 5; /* a switch, a CPU or a GPU */
    return gpu > 2 ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetGpuFabricInfo(intptr_t gpu, char *info)
{
    memset(info, 0, 28);
    info[0] = (char)(gpu > 2);
    info[20] = (char)gpu;
    info[24] = gpu == 1 ? 0 : 3;
    return 0;
}
