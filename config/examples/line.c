/* Fits a line to points on y = 3x + 2, as one worker of line.yaml:
 *
 *     cc line.c $(pkg-config --cflags --libs psd) -o line
 *     psd-launch -c line.yaml --run-dir DIR -- ./line */
#include <psd.h>
#include <stdio.h>

enum { ROWS = 100 };

/* Sets the gradient of the mean squared error over the slot's rows, and returns that error. */
static double compute(const psd_slot *slot)
{
    float loss = 0, share = 1 / (float)slot->row_count;
    slot->gradient[0] = slot->gradient[1] = 0;
    for (size_t i = 0; i < slot->row_count; i++) {
        float x = (float)slot->rows[i] / ROWS, y = 3 * x + 2;
        float error = slot->values[0] * x + slot->values[1] - y;
        loss += share * error * error;
        slot->gradient[0] += share * 2 * error * x;
        slot->gradient[1] += share * 2 * error;
    }
    return loss;
}

int main(void)
{
    float values[2] = {0, 0};
    psd_model model = PSD_MODEL_INIT;
    model.variables = (psd_variable[]){{.name = "slope"}, {.name = "intercept"}};
    model.variable_count = 2;
    model.values = values;
    model.train.count = ROWS;

    psd *job;
    const psd_slot *slot;
    psd_status status = psd_open(NULL, &job); /* From PSD_CONFIG and PSD_TASK. */
    if (status == PSD_OK)
        status = psd_declare(job, &model);
    while (status == PSD_OK && (status = psd_next(job, &slot)) == PSD_OK && slot->work != PSD_END)
        status = psd_push(job, compute(slot), 0);
    if (status == PSD_OK)
        status = psd_values(job, values, 2);
    if (psd_result(job)) /* The job is over, well or not. */
        psd_done(job);

    if (status == PSD_OK)
        printf("y = %.2f x + %.2f\n", values[0], values[1]);
    else
        fprintf(stderr, "line: %s\n", psd_error(job));
    psd_close(job);
    return (int)status;
}
