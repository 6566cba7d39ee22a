/* One line on standard error. Warnings show unless NUNACOLL_LOG=off, the rest with =info. */
#ifndef NUNA_BASE_LOG_H
#define NUNA_BASE_LOG_H

enum nuna_log_level { NUNA_LOG_OFF, NUNA_LOG_WARN, NUNA_LOG_INFO };

/* For the whole process. Until it is called, the level is NUNACOLL_LOG's. */
void nuna_log_set_level(enum nuna_log_level level);

__attribute__((format(printf, 1, 2), cold)) void nuna_warn(const char *format, ...);
__attribute__((format(printf, 1, 2), cold)) void nuna_info(const char *format, ...);

#endif
