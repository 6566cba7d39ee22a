/* Tells waiting from working. A path spins if it repeats a poll, with the same addresses and the
 * same values, and has stored nothing since. It then sleeps at its next backward branch. A wrong
 * guess costs only time, since every spinning warp is woken whenever nothing else can run. */
#ifndef VGPU_SM_POLLING_H
#define VGPU_SM_POLLING_H

#include "sm/warp.h"

/* `digest` covers what the instruction read. */
void polling_note(struct warp *warp, const struct instruction *in, uint64_t digest);

/* For an instruction that reads a clock or sleeps. */
void polling_note_delay(struct warp *warp, const struct instruction *in);
void polling_watch(struct warp *warp, const struct instruction *in, const uint8_t *at,
                   uint64_t address);

/* Wakes a spinning warp if a word that it polled has changed. */
void polling_check(struct warp *warp);

static inline void polling_note_progress(struct warp *warp)
{
    warp->path->polls = (struct poll_history){0};
    vgpu_progress++;
}

#endif
