/* Failures are reported once, where they are found: nuna_fail words the message, and callers pass
 * the status up unchanged. */
#ifndef NUNA_BASE_STATUS_H
#define NUNA_BASE_STATUS_H

#include "nunacoll.h"

enum { NUNA_MESSAGE_BYTES = 1024 };

/* Sets this thread's last error. The arguments may include nuna_last_message(). */
__attribute__((format(printf, 1, 2), cold)) void nuna_set_message(const char *format, ...);
const char *nuna_last_message(void);

/* Sets the message and yields `status`. A macro, so that analysers see the value. */
#define nuna_fail(status, ...) (nuna_set_message(__VA_ARGS__), (status))

/* For a failed system call: appends errno's text, and yields NUNACOLL_SYSTEM_ERROR. */
__attribute__((format(printf, 1, 2), cold)) void nuna_set_errno_message(const char *format, ...);
#define nuna_fail_errno(...) (nuna_set_errno_message(__VA_ARGS__), NUNACOLL_SYSTEM_ERROR)

#define NUNA_TRY(call)                                                                             \
    do {                                                                                           \
        nunacoll_result_t nuna_status_ = (call);                                                   \
        if (nuna_status_ != NUNACOLL_SUCCESS)                                                      \
            return nuna_status_;                                                                   \
    } while (0)

#endif
