/* The freedoms of the PTX memory model, taken under `--memory weak`.
 *
 * A store waits in its GPU's buffer, where only its block sees it. A release at GPU scope shows it
 * to the whole GPU, and one at system scope delivers it. Otherwise stores are delivered in random
 * order, piece by piece. After delivery the old value is remembered, and a block that has neither
 * acquired since nor seen the new value may still read it.
 *
 * Whatever does not fit these tables is delivered early or read fresh, which PTX always allows. So
 * a correct program never fails here. */
#ifndef VGPU_MEMORY_ORDER_H
#define VGPU_MEMORY_ORDER_H

#include "common/config.h"

enum vgpu_scope { SCOPE_BLOCK, SCOPE_GPU, SCOPE_SYSTEM };

/* What one block is sure to see. */
struct vgpu_view {
    int gpu;
    uint64_t block;                         /* above 0, and distinct among blocks */
    uint64_t acquired_gpu, acquired_system; /* times */
};

/* Accesses lie within one aligned 16 bytes, and tear into pieces of `piece` bytes. */
void vgpu_order_store(const struct vgpu_view *view, uint8_t *at, const uint8_t *value,
                      unsigned bytes, unsigned piece);

/* If not, a load from that line is an ordinary one. */
bool vgpu_order_may_differ(const struct vgpu_view *view, const uint8_t *at);

/* Returns whether the value is stale. A weak load that is stale stays so; a strong one recovers. */
bool vgpu_order_load(const struct vgpu_view *view, const uint8_t *at, uint8_t *value,
                     unsigned bytes, unsigned piece, bool strong);

/* Makes memory itself current at an address, for an atomic. */
void vgpu_order_settle(const struct vgpu_view *view, const uint8_t *at);

void vgpu_order_release(const struct vgpu_view *view, enum vgpu_scope scope);
void vgpu_order_acquire(struct vgpu_view *view, enum vgpu_scope scope);

/* Delivers a random share of one GPU's waiting stores. False if no GPU has any. */
bool vgpu_order_deliver_some(void);
void vgpu_order_deliver_all(int gpu);

/* Delivers everything and forgets old values, before memory is unmapped or a schedule restarts. */
void vgpu_order_reset(void);

/* One access of 1 to 16 aligned bytes, which another process never sees torn. */
static inline void vgpu_copy_whole(void *to, const void *from, unsigned bytes)
{
    typedef uint64_t wide __attribute__((vector_size(16)));
    if (bytes == 16)
        *(volatile wide *)to = *(const volatile wide *)from;
    else if (bytes == 8)
        *(volatile uint64_t *)to = *(const volatile uint64_t *)from;
    else if (bytes == 4)
        *(volatile uint32_t *)to = *(const volatile uint32_t *)from;
    else if (bytes == 2)
        *(volatile uint16_t *)to = *(const volatile uint16_t *)from;
    else
        *(volatile uint8_t *)to = *(const volatile uint8_t *)from;
}

#endif
