#include "backend/cuda/nccl_link.h"

#include <stdlib.h>
#include <string.h>

/* NCCL works in pinned host memory, since a copy could block behind a kernel that waits for a
 * missing peer. */
enum { PINNED_BYTES = 256 << 10 };

static nunacoll_result_t gather_in_pieces(struct nuna_nccl_link *link, const char *mine, char *all,
                                          size_t bytes)
{
    const struct nuna_nccl_source *nccl = &link->nccl;
    size_t most = PINNED_BYTES / nccl->nranks;
    for (size_t at = 0; at < bytes; at += most) {
        size_t piece = bytes - at < most ? bytes - at : most;
        char *own = link->pinned + nccl->rank * piece;
        memcpy(own, mine + at, piece);
        NUNA_TRY(NUNA_NCCL(nccl, AllGather, own, link->pinned, piece, NUNACOLL_UINT8, nccl->comm,
                           link->gpu.stream));
        NUNA_TRY(nuna_nccl_await(nccl, link->gpu.stream));
        for (int rank = 0; rank < nccl->nranks; rank++)
            memcpy(all + rank * bytes + at, link->pinned + rank * piece, piece);
    }
    return NUNACOLL_SUCCESS;
}

static nunacoll_result_t all_gather(void *context, const void *mine, void *all, size_t bytes)
{
    struct nuna_nccl_link *link = context;
    if (link->stuck)
        return nuna_fail(NUNACOLL_REMOTE_ERROR, "an earlier exchange through NCCL failed");
    struct nuna_gpu_scope scope;
    NUNA_TRY(nuna_gpu_enter(&link->gpu, &scope));
    nunacoll_result_t status = gather_in_pieces(link, mine, all, bytes);
    nuna_gpu_leave(&scope);
    link->stuck = status != NUNACOLL_SUCCESS;
    return status;
}

static nunacoll_result_t open_gpu(struct nuna_nccl_link *link)
{
    NUNA_TRY(nuna_gpu_open(link->nccl.device, &link->gpu));
    struct nuna_gpu_scope scope;
    nunacoll_result_t status = nuna_gpu_enter(&link->gpu, &scope);
    if (status == NUNACOLL_SUCCESS) {
        status =
            NUNA_CU(MemHostAlloc, (void **)&link->pinned, PINNED_BYTES, CU_MEMHOSTALLOC_DEVICEMAP);
        nuna_gpu_leave(&scope);
    }
    if (status != NUNACOLL_SUCCESS)
        nuna_gpu_close(&link->gpu);
    return status;
}

nunacoll_result_t nuna_nccl_link_open(const struct nuna_nccl_source *nccl, bool owns_comm,
                                      struct nuna_nccl_link **link)
{
    struct nuna_nccl_link *made = malloc(sizeof *made);
    nunacoll_result_t status = NUNACOLL_SUCCESS;
    if (made) {
        *made =
            (struct nuna_nccl_link){.nccl = *nccl,
                                    .exchange = {nccl->rank, nccl->nranks, made, all_gather, NULL},
                                    .owns_comm = owns_comm,
                                    .holders = 1};
        status = open_gpu(made);
    } else {
        status = nuna_fail(NUNACOLL_SYSTEM_ERROR, "out of memory for an exchange through NCCL");
    }
    if (status == NUNACOLL_SUCCESS) {
        *link = made;
        return status;
    }
    free(made);
    if (owns_comm)
        nccl->CommAbort(nccl->comm);
    return status;
}

void nuna_nccl_link_release(void *context)
{
    struct nuna_nccl_link *link = context;
    if (--link->holders > 0)
        return;
    if (link->owns_comm)
        (link->stuck ? link->nccl.CommAbort : link->nccl.CommDestroy)(link->nccl.comm);
    struct nuna_gpu_scope scope;
    if (nuna_gpu_enter(&link->gpu, &scope) == NUNACOLL_SUCCESS) {
        /* Freeing waits for the GPU, so under a kernel that is still stuck the buffer stays. */
        if (nuna_cu.StreamQuery(link->gpu.stream) != CUDA_ERROR_NOT_READY)
            nuna_cu.MemFreeHost(link->pinned);
        nuna_gpu_leave(&scope);
    }
    nuna_gpu_close(&link->gpu);
    free(link);
}
