#include "worker/overstay.h"

#include <unistd.h>

#include "common/client/embed.h"

static void quit(void *report, const psd_progress *progress, const char *result,
                 const struct error *err)
{
    report_progress(report, progress);
    _exit((int)report_end(report, result, err));
}

void overstay_forbid(psd *handle, struct report *report)
{
    psd_on_overstay(handle, quit, report);
}
