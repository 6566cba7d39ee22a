/* The kernels on either side of a collective. Each lets its successor start at once, as early as
 * programmatic dependent launch allows, and writes only after a pause. */
#include <cstdint>

extern "C" __global__ void copy_slowly(const uint32_t *from, uint32_t *to, uint32_t count,
                                       uint32_t pauses)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    for (uint32_t i = 0; i < pauses; i++)
        __nanosleep(2000);
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        to[i] = from[i];
}
