#include "tests/nccl/device_api.h"

#include <cuda.h>
#include <nccl_device.h>

static_assert(sizeof(ncclDevComm) <= DEVCOMM_BYTES);

ncclResult_t devcomm_create(ncclComm_t comm, int barriers, int multimem, void *devcomm)
{
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
    ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
    ncclDevCommRequirements requirements = {};
#endif
    requirements.lsaBarrierCount = barriers;
    requirements.lsaMultimem = multimem;
    return ncclDevCommCreate(comm, &requirements, static_cast<ncclDevComm *>(devcomm));
}

ncclResult_t devcomm_destroy(ncclComm_t comm, const void *devcomm)
{
    return ncclDevCommDestroy(comm, static_cast<const ncclDevComm *>(devcomm));
}
