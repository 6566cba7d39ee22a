/* Preloaded into the benchmark, this makes rank 1's tenth all-reduce go wrong as FAULT says. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "nunacoll.h"

enum { FAULTY_CALL = 10, MOST_FLOATS = 1024 };

nunacoll_result_t nunacoll_all_reduce(const void *send, void *recv, size_t count,
                                      nunacoll_datatype_t type, nunacoll_op_t op,
                                      nunacoll_comm_t comm, void *stream)
{
    static int calls;
    __typeof__(nunacoll_all_reduce) *real = dlsym(RTLD_NEXT, "nunacoll_all_reduce");
    __typeof__(nunacoll_comm_get_info) *get_info = dlsym(RTLD_NEXT, "nunacoll_comm_get_info");
    nunacoll_comm_info_t info = {.size = sizeof info};
    const char *fault = getenv("FAULT");
    get_info(comm, &info);
    if (!fault || info.rank != 1 || ++calls != FAULTY_CALL || count > MOST_FLOATS)
        return real(send, recv, count, type, op, comm, stream);

    if (strcmp(fault, "death") == 0)
        raise(SIGKILL);
    float elsewhere[MOST_FLOATS];
    if (strcmp(fault, "stale") == 0)
        return real(send, elsewhere, count, type, op, comm, stream);
    nunacoll_result_t status = real(send, recv, count, type, op, comm, stream);
    ((unsigned char *)recv)[(count - 1) * sizeof(float)] ^= 1;
    return status;
}
