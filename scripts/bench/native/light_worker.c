/* light-worker PARAMETERS
 * A worker that pushes a constant gradient, so that a step costs little but psd's own work. The
 * holder of slot 0 says now and then which step begins. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/system.h"
#include "common/client/psd.h"

#define EPOCH_STEPS 1000
#define REPORT_INTERVAL_US 50000

static psd_status declare(psd *handle, int64_t parameters)
{
    float *zeros = calloc((size_t)parameters, sizeof *zeros);
    psd_variable variable = {"values", 1, &parameters};
    psd_model model = PSD_MODEL_INIT;
    model.variables = &variable;
    model.variable_count = 1;
    model.values = zeros;
    model.train.count = (int64_t)EPOCH_STEPS * psd_workers(handle);
    psd_status status = psd_declare(handle, &model);
    free(zeros);
    return status;
}

static psd_status train(psd *handle)
{
    int64_t reported_us = 0;
    const psd_slot *slot = NULL;
    psd_status status = PSD_OK;
    while ((status = psd_next(handle, &slot)) == PSD_OK && slot->work != PSD_END) {
        if (slot->index == 0 && system_now_us() - reported_us >= REPORT_INTERVAL_US) {
            reported_us = system_now_us();
            fprintf(stderr, "beginning step %" PRId64 "\n", slot->step);
        }
        for (size_t i = 0; i < slot->value_count; i++)
            slot->gradient[i] = 0.001F;
        if ((status = psd_push(handle, 1, 0)) != PSD_OK)
            break;
    }
    return status == PSD_OK ? psd_done(handle) : status;
}

int main(int argc, char **argv)
{
    int64_t parameters = argc == 2 ? strtoll(argv[1], NULL, 10) : 0;
    if (parameters < 1) {
        fputs("usage: psd-launch -c FILE -- light-worker PARAMETERS\n", stderr);
        return PSD_INVALID;
    }
    psd_options options = PSD_OPTIONS_INIT;
    psd *handle = NULL;
    psd_status status = psd_open(&options, &handle);
    if (status == PSD_OK)
        status = declare(handle, parameters);
    if (status == PSD_OK)
        status = train(handle);
    if (status != PSD_OK)
        fprintf(stderr, "%s\n", psd_error(handle));
    psd_close(handle);
    return (int)status;
}
