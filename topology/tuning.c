#include "topology/tuning.h"

#include "base/status.h"

static bool covers(const struct nuna_tuned_choice *choice, nunacoll_collective_t collective,
                   int ranks, uint64_t min_bytes, uint64_t max_bytes)
{
    return choice->collective == collective && choice->ranks == ranks &&
           choice->min_bytes <= min_bytes && max_bytes <= choice->max_bytes;
}

const struct nuna_tuned_choice *nuna_tuning_find(const struct nuna_tuning *tuning,
                                                 nunacoll_collective_t collective, int ranks,
                                                 uint64_t bytes)
{
    for (int i = tuning->count - 1; i >= 0; i--)
        if (covers(&tuning->choices[i], collective, ranks, bytes, bytes))
            return &tuning->choices[i];
    return NULL;
}

/* Whether the machine file could hold it. */
static bool is_well_formed(const struct nuna_tuned_choice *choice)
{
    return (unsigned)choice->collective < NUNA_COLLECTIVES &&
           (unsigned)choice->algorithm < NUNA_ALGORITHMS && choice->ranks >= 1 &&
           choice->ranks <= NUNACOLL_MAX_RANKS && choice->min_bytes <= choice->max_bytes &&
           choice->min_bytes <= NUNA_TUNED_BYTES_MAX && choice->role_count <= NUNA_MAX_ROLES &&
           choice->us >= 0 && choice->us <= 1e12;
}

nunacoll_result_t nuna_tuning_add(struct nuna_tuning *tuning,
                                  const struct nuna_tuned_choice *choice)
{
    if (!is_well_formed(choice))
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT,
                         "the tuned choice for %s on %d ranks has a field out of range",
                         nuna_collective_name(choice->collective), choice->ranks);
    struct nuna_tuned_choice added = *choice;
    int kept = 0;
    for (int i = 0; i < tuning->count; i++) {
        const struct nuna_tuned_choice *old = &tuning->choices[i];
        if (!covers(&added, old->collective, old->ranks, old->min_bytes, old->max_bytes))
            tuning->choices[kept++] = *old;
    }
    if (kept == NUNA_TUNED_CHOICES_MAX)
        return nuna_fail(NUNACOLL_INVALID_ARGUMENT, "a machine holds at most %d tuned choices",
                         NUNA_TUNED_CHOICES_MAX);
    tuning->choices[kept] = added;
    tuning->count = kept + 1;
    return NUNACOLL_SUCCESS;
}

const char *nuna_verdict_name(enum nuna_verdict verdict)
{
    static const char *const names[] = {
        [NUNA_UNTRIED] = "untried", [NUNA_LOST] = "lost", [NUNA_WON] = "won"};
    return (size_t)verdict < sizeof names / sizeof *names ? names[verdict] : NULL;
}
