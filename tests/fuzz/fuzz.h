#ifndef NUNA_TEST_FUZZ_H
#define NUNA_TEST_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Each target defines this, and returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define FUZZ_CHECK(condition)                                                                      \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

#endif
