/* Reaches NCCL as a program would, by linking or by dlopen of argv[1], and makes a call that NCCL
 * refuses without a GPU. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef LINKED
#define FIND(name) name
#else
#define FIND(name) ((__typeof__(name) *)dlsym(library, #name))
#endif

int main(int argc, char **argv)
{
    void *library = RTLD_DEFAULT;
    for (int i = 1; i < argc; i++) {
        if (!(library = dlopen(argv[i], RTLD_NOW))) {
            puts(dlerror());
            return 1;
        }
    }
    int version = 0;
    Dl_info owner;
    ncclResult_t (*get_version)(int *) = FIND(ncclGetVersion);
    if (!get_version || get_version(&version) != ncclSuccess)
        puts("no version");
    else if (dladdr(dlsym(library, "ncclGetVersion"), &owner))
        printf("version %d from %s\n", version, realpath(owner.dli_fname, NULL));
    ncclResult_t result = FIND(ncclBcast)(NULL, 1, ncclFloat, 0, NULL, NULL);
    printf("result %d: %s\n", result, FIND(ncclGetLastError)(NULL));
    return 0;
}
