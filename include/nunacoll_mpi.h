/* Makes a communicator from MPI's. All of it is in this header, so that it is compiled against the
 * program's own MPI and libnunacoll.so links none. */
#ifndef NUNACOLL_MPI_H
#define NUNACOLL_MPI_H

#include <mpi.h>
#include <stdlib.h>

#include "nunacoll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The state of a nunacoll_engine_t, on a duplicate of the caller's communicator. */
struct nunacoll_mpi_engine {
    MPI_Comm comm;
    MPI_Request *requests;
    int count;
};

static inline int nunacoll_mpi_start(const nunacoll_transfer_t *transfers, int count, void *context)
{
    struct nunacoll_mpi_engine *engine = (struct nunacoll_mpi_engine *)context;
    for (engine->count = 0; engine->count < count; engine->count++) {
        const nunacoll_transfer_t *one = &transfers[engine->count];
        MPI_Request *request = &engine->requests[engine->count];
        int bytes = (int)one->bytes;
        int code =
            one->sends
                ? MPI_Isend(one->buffer, bytes, MPI_BYTE, one->peer, 0, engine->comm, request)
                : MPI_Irecv(one->buffer, bytes, MPI_BYTE, one->peer, 0, engine->comm, request);
        if (code != MPI_SUCCESS)
            return code;
    }
    return 0;
}

static inline int nunacoll_mpi_test(int *done, void *context)
{
    struct nunacoll_mpi_engine *engine = (struct nunacoll_mpi_engine *)context;
    int code = MPI_SUCCESS;
    *done = 1;
    for (int i = 0; i < engine->count && code == MPI_SUCCESS && *done; i++)
        code = MPI_Test(&engine->requests[i], done, MPI_STATUS_IGNORE);
    return code;
}

static inline void nunacoll_mpi_cancel(void *context)
{
    struct nunacoll_mpi_engine *engine = (struct nunacoll_mpi_engine *)context;
    for (int i = 0; i < engine->count; i++) {
        if (engine->requests[i] != MPI_REQUEST_NULL) {
            MPI_Cancel(&engine->requests[i]);
            MPI_Request_free(&engine->requests[i]);
        }
    }
}

static inline void nunacoll_mpi_release(void *context)
{
    struct nunacoll_mpi_engine *engine = (struct nunacoll_mpi_engine *)context;
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (!finalized)
        MPI_Comm_free(&engine->comm);
    free(engine->requests);
    free(engine);
}

/* Collective over `mpi_comm`, whose rank order it keeps. On one machine MPI is used only until init
 * ends. On several it carries the data between them, from the thread that makes each call. */
static inline nunacoll_result_t nunacoll_comm_init_mpi(nunacoll_comm_t *comm, MPI_Comm mpi_comm,
                                                       const nunacoll_config_t *config)
{
    int rank = -1, nranks = 0;
    MPI_Comm_rank(mpi_comm, &rank);
    MPI_Comm_size(mpi_comm, &nranks);
    struct nunacoll_mpi_engine *state = (struct nunacoll_mpi_engine *)calloc(1, sizeof *state);
    MPI_Request *requests = (MPI_Request *)calloc(4 * (size_t)nranks + 1, sizeof(MPI_Request));
    if (!state || !requests || MPI_Comm_dup(mpi_comm, &state->comm) != MPI_SUCCESS) {
        free(requests);
        free(state);
        return NUNACOLL_SYSTEM_ERROR;
    }
    MPI_Comm_set_errhandler(state->comm, MPI_ERRORS_RETURN);
    state->requests = requests;
    nunacoll_engine_t engine = {sizeof engine,       state,
                                nunacoll_mpi_start,  nunacoll_mpi_test,
                                nunacoll_mpi_cancel, nunacoll_mpi_release};
    return nunacoll_comm_init_engine(comm, nranks, rank, &engine, config);
}

#ifdef __cplusplus
}
#endif

#endif
