/* Puts the thread in the default floating-point mode for a call: round to nearest, subnormals kept,
 * no traps. Nearly every caller is in it already, and pays for one read. */
#ifndef NUNA_KERNELS_CPU_FLOAT_MODE_H
#define NUNA_KERNELS_CPU_FLOAT_MODE_H

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned nuna_float_mode;

enum { NUNA_MXCSR_FLAGS = 0x3f, NUNA_MXCSR_DEFAULT = 0x1f80 };

static inline nuna_float_mode nuna_float_mode_enter(void)
{
    unsigned saved = _mm_getcsr();
    if ((saved & ~NUNA_MXCSR_FLAGS) != NUNA_MXCSR_DEFAULT)
        _mm_setcsr(NUNA_MXCSR_DEFAULT);
    return saved;
}

static inline void nuna_float_mode_leave(nuna_float_mode saved)
{
    if ((saved & ~NUNA_MXCSR_FLAGS) != NUNA_MXCSR_DEFAULT)
        _mm_setcsr(saved);
}

#elif defined(__aarch64__)

typedef unsigned long nuna_float_mode;

static inline nuna_float_mode nuna_float_mode_enter(void)
{
    unsigned long saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    if (saved)
        __asm__ volatile("msr fpcr, xzr" ::: "memory");
    return saved;
}

static inline void nuna_float_mode_leave(nuna_float_mode saved)
{
    if (saved)
        __asm__ volatile("msr fpcr, %0" ::"r"(saved) : "memory");
}

#else
#include <fenv.h>

typedef fenv_t nuna_float_mode;

static inline nuna_float_mode nuna_float_mode_enter(void)
{
    fenv_t saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

static inline void nuna_float_mode_leave(nuna_float_mode saved)
{
    fesetenv(&saved);
}

#endif

#endif
