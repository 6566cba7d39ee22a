#include "backend/cuda/kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

extern const unsigned char nuna_one_shot_kernels[], nuna_two_shot_kernels[],
    nuna_in_switch_kernels[], nuna_move_kernels[], nuna_fused_kernels[], nuna_direct_kernels[],
    nuna_lean_kernels[], nuna_check_kernels[];

enum module { ONE_SHOT, TWO_SHOT, IN_SWITCH, MOVE, FUSED, DIRECT, LEAN, CHECK, MODULES };

static const unsigned char *const images[MODULES] = {
    nuna_one_shot_kernels, nuna_two_shot_kernels, nuna_in_switch_kernels, nuna_move_kernels,
    nuna_fused_kernels,    nuna_direct_kernels,   nuna_lean_kernels,      nuna_check_kernels};

/* Name endings, by variant. */
static const char *const reducing[NUNA_VARIANTS] = {"any", "any", "fp16", "bf16", "fp32"};
static const char *const halves[NUNA_VARIANTS] = {"any", "any", "fp16", "bf16", "any"};
static const char *const sums[NUNA_VARIANTS] = {NULL, NULL, "fp16", "bf16", "fp32"};
static const char *const aligned[NUNA_VARIANTS] = {NULL, "aligned"};
static const char *const untyped[NUNA_VARIANTS] = {"any", "aligned", "aligned", "aligned",
                                                   "aligned"};

static const struct entry {
    enum nuna_family family;
    enum nuna_wire wire;
    enum module module;
    const char *name;
    const char *const *variants;
} entries[] = {
    {NUNA_FAMILY_LEAN_REDUCE, NUNA_WIRE_LL, LEAN, "lean_reduce_ll", sums},
    {NUNA_FAMILY_LEAN_REDUCE, NUNA_WIRE_SENTINEL, LEAN, "lean_reduce_sentinel", sums},
    {NUNA_FAMILY_LEAN_GATHER, NUNA_WIRE_LL, LEAN, "lean_gather_ll", aligned},
    {NUNA_FAMILY_ONE_SHOT, NUNA_WIRE_LL, ONE_SHOT, "one_shot_ll", reducing},
    {NUNA_FAMILY_ONE_SHOT, NUNA_WIRE_SENTINEL, ONE_SHOT, "one_shot_sentinel", reducing},
    {NUNA_FAMILY_ONE_SHOT, NUNA_WIRE_BULK, ONE_SHOT, "one_shot_bulk", reducing},
    {NUNA_FAMILY_TWO_SHOT, NUNA_WIRE_SENTINEL, TWO_SHOT, "two_shot_sentinel", reducing},
    {NUNA_FAMILY_TWO_SHOT, NUNA_WIRE_BULK, TWO_SHOT, "two_shot_bulk", reducing},
    {NUNA_FAMILY_IN_SWITCH, NUNA_WIRE_BULK, IN_SWITCH, "in_switch_bulk", untyped},
    {NUNA_FAMILY_MOVE, NUNA_WIRE_LL, MOVE, "move_ll", untyped},
    {NUNA_FAMILY_MOVE, NUNA_WIRE_BULK, MOVE, "move_bulk", untyped},
    {NUNA_FAMILY_FUSED_ONE_SHOT, NUNA_WIRE_SENTINEL, FUSED, "fused_one_shot_sentinel", halves},
    {NUNA_FAMILY_FUSED_TWO_SHOT, NUNA_WIRE_SENTINEL, FUSED, "fused_two_shot_sentinel", halves},
    {NUNA_FAMILY_FUSED_TWO_SHOT, NUNA_WIRE_BULK, FUSED, "fused_two_shot_bulk", halves},
    {NUNA_FAMILY_DIRECT_REDUCE, NUNA_WIRE_BULK, DIRECT, "direct_reduce", reducing},
    {NUNA_FAMILY_DIRECT_MOVE, NUNA_WIRE_BULK, DIRECT, "direct_move", untyped},
};

struct loaded {
    struct nuna_kernels kernels;
    CUcontext context;
    CUmodule modules[MODULES];
    int users;
    struct loaded *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct loaded *all_loaded;

/* Getting a function also loads it, where the driver loads lazily. */
static nunacoll_result_t load(struct loaded *loaded)
{
    for (int i = 0; i < MODULES; i++) {
        CUmodule module;
        NUNA_TRY_CU(ModuleLoadData, &module, images[i]);
        loaded->modules[i] = module;
    }
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        const struct entry *entry = &entries[i];
        CUfunction *functions = loaded->kernels.collective[entry->family][entry->wire];
        for (int variant = 0; variant < NUNA_VARIANTS; variant++) {
            if (!entry->variants[variant])
                continue;
            char name[64];
            snprintf(name, sizeof name, "nuna_%s_%s", entry->name, entry->variants[variant]);
            NUNA_TRY_CU(ModuleGetFunction, &functions[variant], loaded->modules[entry->module],
                        name);
        }
    }
    struct nuna_kernels *kernels = &loaded->kernels;
    NUNA_TRY_CU(ModuleGetFunction, &kernels->write_pattern, loaded->modules[CHECK],
                "nuna_write_pattern");
    return NUNA_CU(FuncGetAttribute, &kernels->architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION,
                   kernels->write_pattern);
}

static void unload(struct loaded *loaded)
{
    for (int i = 0; i < MODULES && loaded->modules[i]; i++)
        nuna_cu.ModuleUnload(loaded->modules[i]);
    free(loaded);
}

static nunacoll_result_t find_or_load(CUcontext context, struct loaded **found)
{
    for (*found = all_loaded; *found; *found = (*found)->next)
        if ((*found)->context == context)
            return NUNACOLL_SUCCESS;

    struct loaded *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return nuna_fail(NUNACOLL_SYSTEM_ERROR, "out of memory for the table of kernels");
    nunacoll_result_t status = load(loaded);
    if (status != NUNACOLL_SUCCESS) {
        unload(loaded);
        return status;
    }
    loaded->context = context;
    loaded->next = all_loaded;
    *found = all_loaded = loaded;
    return NUNACOLL_SUCCESS;
}

nunacoll_result_t nuna_kernels_acquire(const struct nuna_gpu *gpu,
                                       const struct nuna_kernels **kernels, bool *first)
{
    struct loaded *loaded;
    pthread_mutex_lock(&lock);
    nunacoll_result_t status = find_or_load(gpu->context, &loaded);
    if (status == NUNACOLL_SUCCESS) {
        *first = loaded->users++ == 0;
        *kernels = &loaded->kernels;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void nuna_kernels_release(const struct nuna_kernels *kernels)
{
    struct loaded *unused = NULL;
    pthread_mutex_lock(&lock);
    for (struct loaded **link = &all_loaded; *link; link = &(*link)->next) {
        if (&(*link)->kernels == kernels && --(*link)->users == 0) {
            unused = *link;
            *link = unused->next;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    if (unused)
        unload(unused); /* outside the lock, since it may wait for the GPU */
}
