/* Makes a communicator from MPI's. All of it is in this header, so that it is compiled against the
 * program's own MPI and libnunacoll.so links none. */
#ifndef NUNACOLL_MPI_H
#define NUNACOLL_MPI_H

#include <mpi.h>

#include "nunacoll.h"

#ifdef __cplusplus
extern "C" {
#endif

static inline int nunacoll_mpi_all_gather(const void *send, void *recv, size_t bytes, void *context)
{
    return MPI_Allgather(send, (int)bytes, MPI_BYTE, recv, (int)bytes, MPI_BYTE,
                         MPI_Comm_f2c((MPI_Fint)(intptr_t)context));
}

/* Collective over `mpi_comm`, whose rank order it keeps. MPI is used only until init ends. */
static inline nunacoll_result_t nunacoll_comm_init_mpi(nunacoll_comm_t *comm, MPI_Comm mpi_comm,
                                                       const nunacoll_config_t *config)
{
    int rank = -1, nranks = 0;
    MPI_Comm_rank(mpi_comm, &rank);
    MPI_Comm_size(mpi_comm, &nranks);
    /* The handle travels by value, since inside a group init runs after this has returned. */
    return nunacoll_comm_init_callback(comm, nranks, rank, nunacoll_mpi_all_gather,
                                       (void *)(intptr_t)MPI_Comm_c2f(mpi_comm), config);
}

#ifdef __cplusplus
}
#endif

#endif
