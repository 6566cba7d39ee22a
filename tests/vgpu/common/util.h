/* Reports, allocation that cannot fail, growing arrays and seeded random numbers. */
#ifndef VGPU_COMMON_UTIL_H
#define VGPU_COMMON_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Prints one line on stderr. */
__attribute__((format(printf, 1, 2))) void vgpu_report(const char *format, ...);

/* For what vgpu does not know. It aborts, since a caller could swallow an error code. */
__attribute__((format(printf, 1, 2))) _Noreturn void vgpu_fatal(const char *format, ...);

__attribute__((returns_nonnull)) void *vgpu_zeroed(size_t bytes);
__attribute__((returns_nonnull)) void *vgpu_resize(void *memory, size_t bytes);
__attribute__((returns_nonnull)) void *vgpu_duplicate(const void *memory, size_t bytes);

/* The position of a word in a list of words that single spaces or bars divide, or -1. */
int vgpu_word_index(const char *list, const char *word, size_t length);

uint64_t vgpu_real_ns(void);

#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t count, capacity;                                                                    \
    }

#define PUSH(vector, ...)                                                                          \
    do {                                                                                           \
        if ((vector).count == (vector).capacity) {                                                 \
            (vector).capacity = 2 * (vector).capacity + 4;                                         \
            (vector).at = vgpu_resize((vector).at, (vector).capacity * sizeof *(vector).at);       \
        }                                                                                          \
        (vector).at[(vector).count] = __VA_ARGS__;                                                 \
        (vector).count++;                                                                          \
    } while (0)

/* Keeps the order of the other items. */
#define REMOVE_AT(vector, index)                                                                   \
    ((vector).count--, memmove((vector).at + (index), (vector).at + (index) + 1,                   \
                               ((vector).count - (index)) * sizeof *(vector).at))

#define REMOVE(vector, item)                                                                       \
    do {                                                                                           \
        size_t found = 0;                                                                          \
        while ((vector).at[found] != (item))                                                       \
            found++;                                                                               \
        REMOVE_AT(vector, found);                                                                  \
    } while (0)

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* SplitMix64's finaliser, over two words. */
static inline uint64_t vgpu_hash(uint64_t a, uint64_t b)
{
    uint64_t z = a + (b + 1) * 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static inline uint32_t vgpu_random_below(uint64_t *state, uint64_t bound)
{
    *state += 0x9e3779b97f4a7c15U;
    return (vgpu_hash(*state, 0) >> 32) * bound >> 32;
}

/* The one sequence behind every choice of schedule and memory order. */
extern uint64_t vgpu_schedule_state;

static inline uint32_t vgpu_choose(uint64_t bound)
{
    return vgpu_random_below(&vgpu_schedule_state, bound);
}

static inline bool vgpu_one_in(uint64_t odds)
{
    return vgpu_choose(odds) == 0;
}

#endif
