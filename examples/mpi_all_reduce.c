/* Sums a vector over MPI ranks with nunacoll:  mpirun -n 4 ./mpi_all_reduce */
#include <nunacoll_mpi.h>
#include <stdio.h>

enum { COUNT = 1024 };

static void check(nunacoll_result_t result)
{
    if (result != NUNACOLL_SUCCESS) {
        fprintf(stderr, "%s: %s\n", nunacoll_result_string(result), nunacoll_last_error(NULL));
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv)
{
    int rank, nranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &nranks);

    /* The buffer below is host memory, so this must not pick a GPU. */
    nunacoll_config_t config = NUNACOLL_CONFIG_INIT;
    config.backend = NUNACOLL_BACKEND_HOST;
    nunacoll_comm_t comm;
    check(nunacoll_comm_init_mpi(&comm, MPI_COMM_WORLD, &config));

    float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)((rank + 1) * (i + 1));
    check(nunacoll_all_reduce(values, values, COUNT, NUNACOLL_FLOAT32, NUNACOLL_SUM, comm, NULL));
    printf("rank %d of %d: the sums run from %g to %g\n", rank, nranks, values[0],
           values[COUNT - 1]);

    check(nunacoll_comm_destroy(comm));
    MPI_Finalize();
    return 0;
}
