/* The host's half of device_api.cu, for the generation of NCCL that the test is built with. */
#ifndef NUNA_TEST_DEVICE_API_H
#define NUNA_TEST_DEVICE_API_H

#include <nccl.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { DEVCOMM_BYTES = 2048 };

ncclResult_t devcomm_create(ncclComm_t comm, int barriers, int multimem, void *devcomm);
ncclResult_t devcomm_destroy(ncclComm_t comm, const void *devcomm);

#ifdef __cplusplus
}
#endif

#endif
