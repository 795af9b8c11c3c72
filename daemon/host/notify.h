/* What psd tells systemd and inherits from it. Outside systemd, or built without libsystemd, every
 * call does nothing. */
#ifndef PSD_HOST_NOTIFY_H
#define PSD_HOST_NOTIFY_H

#include <stdint.h>

#define NOTIFY_FIRST_LISTEN_FD 3

void notify_ready(void);
void notify_stopping(void);

/* The line that `systemctl status` shows. The text is made printable. */
void notify_status(const char *text);

/* How often to call notify_watchdog, with a margin already allowed; 0 if nobody watches. */
int64_t notify_watchdog_interval_us(void);
void notify_watchdog(void);

/* The number of sockets passed by socket activation, numbered from NOTIFY_FIRST_LISTEN_FD. Call it
 * once, before starting threads: it takes them out of the environment. */
int notify_listen_fds(void);

#endif
