/* Memory, time and graphs on the host or on a GPU. */
#ifndef BENCH_DEVICE_H
#define BENCH_DEVICE_H

#include "perf/job.h"

struct bench_platform {
    nunacoll_backend_t backend;
    int gpus;
    int cores;     /* that this process may use */
    bool emulated; /* an interpreter stands in for the GPUs */
};

struct bench_device {
    const struct bench_device_ops *ops;
    int ordinal;  /* -1 on the host */
    void *stream; /* NULL on the host */
    void *state;
};

typedef nunacoll_result_t (*bench_enqueue)(void *argument);

struct bench_device_ops {
    /* `close` is valid after a failed `open`. */
    nunacoll_result_t (*open)(struct bench_device *device);
    void (*close)(struct bench_device *device);
    nunacoll_result_t (*alloc)(struct bench_device *device, size_t bytes, char **data);
    void (*free)(struct bench_device *device, char *data);

    /* The host's view of up to the largest allocation's bytes at `data`. There is one at a time. */
    char *(*view)(struct bench_device *device, char *data);
    nunacoll_result_t (*upload)(struct bench_device *device, char *data, size_t bytes);
    nunacoll_result_t (*download)(struct bench_device *device, char *data, size_t bytes);

    /* Marks 0 to BENCH_MAX_BURST_CALLS note when the stream reaches them. */
    nunacoll_result_t (*mark)(struct bench_device *device, int mark);
    nunacoll_result_t (*us_since_previous)(struct bench_device *device, int mark, float *us);

    /* NULL on the host. A device holds one graph. */
    nunacoll_result_t (*capture)(struct bench_device *device, bench_enqueue enqueue,
                                 void *argument);
    nunacoll_result_t (*replay)(struct bench_device *device);
    nunacoll_result_t (*discard)(struct bench_device *device);
};

extern const struct bench_device_ops bench_host_device;
extern const struct bench_device_ops bench_cuda_device;

/* Starts CUDA. Gives NUNACOLL_UNSUPPORTED if there is no GPU. */
nunacoll_result_t bench_cuda_describe(struct bench_platform *platform);

/* Times the paths within GPU `ordinal`, and from it to a neighbour. */
nunacoll_result_t bench_cuda_floor(const struct bench_platform *platform, int ordinal,
                                   struct bench_gpu_floor *floor);

/* Settles NUNACOLL_BACKEND_AUTO. With `before_fork` this process does not start CUDA. */
nunacoll_result_t bench_platform_find(nunacoll_backend_t wanted, bool before_fork,
                                      struct bench_platform *platform);

const struct bench_device_ops *bench_platform_device(const struct bench_platform *platform);

/* Binds the calling thread to the rank's own core. Does nothing if ranks outnumber cores. */
void bench_bind(int rank, int nranks);

#endif
