/* The programs' log: one line a call on standard error, as "NAME: text". libpsd and the cores never
 * call it; they hand their lines to a callback. */
#ifndef PSD_BASE_LOG_H
#define PSD_BASE_LOG_H

#include "common/base/error.h"

/* The values are syslog's priorities. */
enum log_level { LEVEL_ERROR = 3, LEVEL_WARNING = 4, LEVEL_INFO = 6 };

/* Names the process in later lines: "psd 0", "worker 3". Call it before starting threads. */
void log_set_name(const char *format, ...) PRINTF_LIKE(1);

/* Thread-safe. The text is made printable, so it may quote files and peers. In the journal a line
 * carries its priority; on a terminal it first clears any progress bar. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#endif
