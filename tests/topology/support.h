#ifndef NUNA_TEST_TOPOLOGY_SUPPORT_H
#define NUNA_TEST_TOPOLOGY_SUPPORT_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "tests/support/harness.h"
#include "topology/build.h"

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != NUNACOLL_SUCCESS)                                                            \
            fail_msg("%s: %s", #call, nuna_last_message());                                        \
    } while (0)

#define assert_refused(call, words)                                                                \
    do {                                                                                           \
        if ((call) == NUNACOLL_SUCCESS)                                                            \
            fail_msg("accepted, where \"%s\" was expected", words);                                \
        if (!strstr(nuna_last_message(), words))                                                   \
            fail_msg("\"%s\" lacks \"%s\"", nuna_last_message(), words);                           \
    } while (0)

void assert_link(const struct nuna_machine *machine, int a, int b, enum nuna_link_kind kind,
                 int count);
bool has_note(const struct nuna_machine *machine, const char *words);

/* Below `limit`. The state is erand48's, made by SEED. */
#define SEED(seed)                                                                                 \
    {                                                                                              \
        0x330e, (unsigned short)((seed)*40503), (unsigned short)(seed)                             \
    }
int draw(unsigned short random[3], int limit);

/* The caller frees these. */
char *read_text(const char *path);
char *replace_text(const char *text, const char *from, const char *to); /* all; at least one */

void write_text(const char *path, const char *text);

/* cmocka's set-up and tear-down: the test runs in an empty directory, which is also the cache's. */
int enter_temporary(void **state);
int leave_temporary(void **state);
#define in_temporary(test) cmocka_unit_test_setup_teardown(test, enter_temporary, leave_temporary)

#endif
