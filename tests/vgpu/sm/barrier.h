#ifndef VGPU_SM_BARRIER_H
#define VGPU_SM_BARRIER_H

#include "sm/warp.h"

/* Opens the barriers that waited only for a warp which has now ended. */
void barrier_review(struct block *block);

/* Counts the block as having let dependent grids start. */
void block_trigger(struct block *block);

#endif
