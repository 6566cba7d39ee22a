/* The structures that NCCL's inline device code reads, written through the real headers. */
#ifndef VGPU_NCCL_LAYOUT_H
#define VGPU_NCCL_LAYOUT_H

#include <stdint.h>

#include "tests/vgpu/nccl/status.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ncclDevComm;
struct ncclDevCommRequirements;

enum { MAX_WINDOWS = 512 };

/* Team member i's windows lie at flat + i * WINDOW_STRIDE + offset. */
#define WINDOW_STRIDE (UINT64_C(1) << 32)

struct window_place {
    uint64_t user;
    uint64_t bytes; /* 0 for a free slot */
    uint64_t offset;
};

/* The team of GPUs that load and store each other's memory (LSA), and their windows. */
struct team {
    int rank; /* in the communicator */
    int nranks;
    int device;
    int size;
    bool has_windows;
    bool has_multimem;
    unsigned long long flat, multicast, directory; /* device addresses; 0 until first needed */
    struct window_place places[MAX_WINDOWS];
};

/* Fails for a communicator that is not ready. */
ncclResult_t team_of(ncclComm_t comm, const struct team **team);

/* The directory holds every window's descriptor, and the table that ncclFindWindow searches. */
size_t layout_directory_bytes(void);
void layout_directory(const struct team *team, void *image);
ncclWindow_t layout_window(const struct team *team, int slot);

struct devcomm_request {
    struct ncclDevComm *devcomm;
    bool multimem;
    int barriers;
    size_t resource_bytes;
};

/* Checks the requirements, and gives each resource its place. */
ncclResult_t layout_request(const struct team *team, const struct ncclDevCommRequirements *wanted,
                            struct devcomm_request *request);
void layout_devcomm(const struct team *team, const struct devcomm_request *request,
                    int resource_slot);
ncclWindow_t layout_resource_window(const struct ncclDevComm *devcomm);

#ifdef __cplusplus
}
#endif

#endif
