#include "daemon/host/notify.h"

#ifdef HAVE_SYSTEMD
#include <systemd/sd-daemon.h>
#endif

#include "common/base/text.h"
#include "common/base/util.h"

#define STATUS_TEXT_MAX 512

/* A lost message is not psd's to mend: systemd has its own deadlines. */
static void tell(const char *assignment)
{
#ifdef HAVE_SYSTEMD
    sd_notify(0, assignment);
#else
    (void)assignment;
#endif
}

void notify_ready(void)
{
    tell("READY=1");
}

void notify_stopping(void)
{
    tell("STOPPING=1");
}

void notify_status(const char *text)
{
    char assignment[STATUS_TEXT_MAX] = "STATUS=";
    size_t used = sizeof "STATUS=" - 1;
    text_printable(assignment + used, sizeof assignment - used, text);
    tell(assignment);
}

void notify_watchdog(void)
{
    tell("WATCHDOG=1");
}

int64_t notify_watchdog_interval_us(void)
{
#ifdef HAVE_SYSTEMD
    uint64_t limit_us;
    if (sd_watchdog_enabled(0, &limit_us) > 0)
        return MAX_OF((int64_t)(limit_us / 2), MILLISECOND);
#endif
    return 0;
}

int notify_listen_fds(void)
{
#ifdef HAVE_SYSTEMD
    _Static_assert(NOTIFY_FIRST_LISTEN_FD == SD_LISTEN_FDS_START, "systemd's protocol");
    int count = sd_listen_fds(1);
    return MAX_OF(count, 0);
#else
    return 0;
#endif
}
