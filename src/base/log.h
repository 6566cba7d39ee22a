/* One line on standard error. Warnings show unless NUNACOLL_LOG=off, the rest with =info. */
#ifndef NUNA_BASE_LOG_H
#define NUNA_BASE_LOG_H

__attribute__((format(printf, 1, 2), cold)) void nuna_warn(const char *format, ...);
__attribute__((format(printf, 1, 2), cold)) void nuna_info(const char *format, ...);

#endif
