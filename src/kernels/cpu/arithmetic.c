#include "kernels/cpu/arithmetic.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

extern const struct nuna_cpu_arithmetic nuna_cpu_portable, nuna_cpu_avx2, nuna_cpu_avx512;

#ifdef __x86_64__
static bool has_avx2(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("bmi2");
}
#endif

const struct nuna_cpu_arithmetic *nuna_cpu_arithmetic_at(int index)
{
#ifdef __x86_64__
    if (index == 1 && has_avx2())
        return &nuna_cpu_avx2;
    if (index == 2 && has_avx512())
        return &nuna_cpu_avx512;
#endif
    return index == 0 ? &nuna_cpu_portable : NULL;
}

const struct nuna_cpu_arithmetic *nuna_cpu_arithmetic_choose(bool simd)
{
    int index = 0;
    while (simd && nuna_cpu_arithmetic_at(index + 1))
        index++;
    return nuna_cpu_arithmetic_at(index);
}
