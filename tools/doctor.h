/* The checks of `nunacoll doctor`. Each runs in a child process, so that it may start CUDA. */
#ifndef NUNA_TOOLS_DOCTOR_H
#define NUNA_TOOLS_DOCTOR_H

#include "tools/run.h"

struct nuna_checkup {
    int problems;
    int gpus;        /* that can be used */
    bool needs_gpus; /* NUNACOLL_BACKEND=cuda */
    struct nuna_found_nccl nccl;
};

/* A note marks something that works, but not as well as it could. */
enum nuna_finding { NUNA_FINE, NUNA_NOTE, NUNA_PROBLEM };

/* Prints one finding. `fix` is NULL where there is nothing to do. */
__attribute__((format(printf, 5, 6))) void nuna_report(struct nuna_checkup *checkup,
                                                       enum nuna_finding finding, const char *topic,
                                                       const char *fix, const char *format, ...);

/* The driver, each GPU, peer access and multicast. Sets checkup->gpus. */
void nuna_check_gpus(struct nuna_checkup *checkup);

/* Sums one number from each GPU, or from two host ranks if there is no GPU. */
void nuna_check_all_reduce(struct nuna_checkup *checkup);

/* Makes a communicator from NCCL's, as the shim does, and names how it reaches its peers. */
void nuna_check_nccl_path(struct nuna_checkup *checkup);

/* The version of the headers behind this build's adapter for an NCCL's device API, or 0. */
int nuna_adapter_version(int nccl_version);

/* Sums each rank's one float, from this thread. */
nunacoll_result_t nuna_sum_in_place(const nunacoll_comm_t *comms, int count, void *const *values,
                                    void *const *streams);

/* For the checks above: the sum, on a communicator for each GPU. */
nunacoll_result_t nuna_sum_on_gpus(const nunacoll_comm_t *comms, int count, float *sums);

#endif
