/* Choosing pages of scratch by the domain that the probe found them in. */
#include <stdlib.h>

#include "base/status.h"
#include "placement/placement.h"

int nuna_page_domain(const int8_t *page_domain, int domain_count, uint32_t offset)
{
    if (!page_domain || offset >= NUNA_PROBED_BYTES_MAX)
        return NUNA_UNKNOWN;
    int8_t domain = page_domain[offset / NUNA_PROBED_PAGE_BYTES];
    return domain >= 0 && domain < domain_count ? domain : NUNA_UNKNOWN;
}

/* Moves a cursor to the first unit of its kind from `offset` on, or to the end. */
static void seek(struct nuna_page_pool *pool, int cursor, uint32_t offset)
{
    int domain = cursor < pool->domain_count ? cursor : NUNA_UNKNOWN;
    while (offset < pool->end &&
           nuna_page_domain(pool->page_domain, pool->domain_count, offset) != domain)
        offset += pool->unit_bytes;
    pool->next[cursor] = offset;
}

void nuna_page_pool_init(struct nuna_page_pool *pool, const int8_t *page_domain, int domain_count,
                         uint32_t offset, uint32_t bytes, uint32_t unit_bytes)
{
    *pool = (struct nuna_page_pool){
        .page_domain = page_domain,
        .domain_count = page_domain ? domain_count : 0,
        .unit_bytes = unit_bytes,
        .end = offset + bytes,
    };
    for (int cursor = 0; cursor <= pool->domain_count; cursor++)
        seek(pool, cursor, offset);
}

uint32_t nuna_page_pool_take(struct nuna_page_pool *pool, int domain)
{
    int cursor = domain;
    if (domain < 0 || domain >= pool->domain_count || pool->next[domain] >= pool->end) {
        cursor = 0;
        for (int other = 1; other <= pool->domain_count; other++)
            if (pool->next[other] < pool->next[cursor])
                cursor = other;
    }
    uint32_t offset = pool->next[cursor];
    seek(pool, cursor, offset + pool->unit_bytes);
    return offset;
}

struct unit {
    uint64_t pattern; /* a hash of its domain on each rank */
    uint32_t offset;
    int ranks_at_home;
};

static int compare_units(const void *left, const void *right)
{
    const struct unit *a = left;
    const struct unit *b = right;
    if (a->ranks_at_home != b->ranks_at_home)
        return b->ranks_at_home - a->ranks_at_home;
    if (a->pattern != b->pattern)
        return a->pattern < b->pattern ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

nunacoll_result_t nuna_match_pages(const struct nuna_machine *machine,
                                   const struct nuna_scratch_map *maps,
                                   const struct nuna_sides *sides, uint32_t offset,
                                   uint32_t unit_bytes, uint32_t unit_count, uint32_t run,
                                   uint32_t *offsets)
{
    struct unit *units = calloc(unit_count, sizeof *units);
    if (!units)
        return nuna_fail(NUNACOLL_SYSTEM_ERROR, "out of memory while placing multicast slots");
    for (uint32_t i = 0; i < unit_count; i++) {
        units[i].offset = offset + i * unit_bytes;
        for (int rank = 0; rank < machine->device_count; rank++) {
            int domain =
                nuna_page_domain(maps[rank].page_domain, sides[rank].domain_count, units[i].offset);
            units[i].pattern = units[i].pattern * 1099511628211U + (uint64_t)(domain + 2);
            units[i].ranks_at_home += domain == sides[rank].home;
        }
    }
    qsort(units, unit_count, sizeof *units, compare_units);

    /* Whole runs fill the list from the front, and what is left of each pattern from the back. */
    uint32_t front = 0;
    uint32_t back = unit_count;
    for (uint32_t i = 0; i < unit_count;) {
        if (i + run <= unit_count && units[i + run - 1].pattern == units[i].pattern) {
            for (uint32_t end = i + run; i < end; i++)
                offsets[front++] = units[i].offset;
        } else {
            offsets[--back] = units[i++].offset;
        }
    }
    free(units);
    return NUNACOLL_SUCCESS;
}
