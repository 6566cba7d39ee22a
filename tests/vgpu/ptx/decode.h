#ifndef VGPU_PTX_DECODE_H
#define VGPU_PTX_DECODE_H

#include "ptx/image.h"

/* Decodes a kernel, unless that has been done. Anything unknown in it is fatal. */
const struct ptx_program *ptx_program_of(const struct ptx_image *image, struct ptx_function *kernel,
                                         ptx_selector *select);

#endif
