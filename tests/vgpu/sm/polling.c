#include "sm/polling.h"

enum { FIRST_WINDOW = 2, LAST_WINDOW = 4096 };

static void note(struct warp *warp, uint64_t signature)
{
    struct poll_history *polls = &warp->path->polls;
    if (signature == polls->anchor) {
        polls->repeated = true;
        polls->steps = 0;
    } else if (++polls->steps > polls->window) {
        polls->anchor = signature;
        polls->steps = 0;
        polls->window = MIN(MAX(2 * polls->window, FIRST_WINDOW), LAST_WINDOW);
        warp->watch_count = 0;
    }
}

void polling_note(struct warp *warp, const struct instruction *in, uint64_t digest)
{
    note(warp, warp->path->polls.last = vgpu_hash(digest, (uintptr_t)in));
}

void polling_note_delay(struct warp *warp, const struct instruction *in)
{
    note(warp, vgpu_hash(warp->path->polls.last, (uintptr_t)in));
}

void polling_watch(struct warp *warp, const struct instruction *in, const uint8_t *at,
                   uint64_t address)
{
    const volatile uint32_t *word = (const volatile uint32_t *)(at - (uintptr_t)at % 4);
    unsigned i = 0;
    while (i < warp->watch_count && warp->watches[i].at != word)
        i++;
    if (i == WATCHES)
        return;
    warp->watches[i] = (struct watch){word, *word, address, in};
    warp->watch_count = MAX(warp->watch_count, i + 1);
}

void polling_check(struct warp *warp)
{
    for (unsigned i = 0; i < warp->watch_count; i++) {
        if (*warp->watches[i].at == warp->watches[i].value)
            continue;
        for (unsigned path = 0; path < warp->path_count; path++)
            warp->paths[path].polls = (struct poll_history){0};
        warp->watch_count = 0;
        vgpu_progress++;
        warp_wake(warp);
    }
}
