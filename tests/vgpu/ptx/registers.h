/* Folds a function's thousands of virtual registers into the few that are live together, which
 * keeps a warp's state in the host's cache. */
#ifndef VGPU_PTX_REGISTERS_H
#define VGPU_PTX_REGISTERS_H

#include "ptx/program.h"

/* Renames the registers of `code` to `first` and up, and returns the next free number. */
uint32_t ptx_allocate_registers(struct instruction *code, uint32_t count, uint32_t virtual_count,
                                uint32_t first);

#endif
