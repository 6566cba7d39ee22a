/* Copies and fills, over any mixture of host and device memory. */
#ifndef VGPU_ENGINE_TRANSFER_H
#define VGPU_ENGINE_TRANSFER_H

#include "engine/work.h"

/* Whether mappings cover the range, and allow a GPU's copy engine this access. */
bool transfer_reaches(int gpu, uint64_t address, uint64_t bytes, unsigned access);

/* An end that lay in no mapping when the command was made is pageable host memory. */
enum { PAGEABLE_TO = 1, PAGEABLE_FROM = 2 };

/* Runs a COPY, whose pattern holds those flags, or a FILL. False if its memory has gone. */
bool transfer_run(const struct command *command);

#endif
