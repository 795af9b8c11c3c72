#include "worker/trainer.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/client/embed.h"
#include "worker/score.h"

/* No slot is larger than this. Memory that smaller slots leave untouched costs nothing. */
static int64_t largest_part(const struct config *config, const struct data *data, enum data_set set)
{
    psd_rows rows = data_rows(data, set);
    int64_t largest = rows.parts ? 0 : rows.count;
    for (int task = 0; rows.parts && task < config->cluster.workers; task++)
        largest = MAX_OF(largest, rows.parts[task]);
    return largest;
}

enum status trainer_init(struct trainer *trainer, const struct config *config,
                         const struct data *data, struct error *err)
{
    *trainer = (struct trainer){.data = data, .foreseen_step = -1};
    const struct schema *schema = data_schema(data);
    if (config->train.stop_metric == STOP_ON_AUC && schema->class_count != 2)
        return error_set(err, STATUS_INVALID,
                         "train.early_stopping.metric is auc, which needs two classes, but the "
                         "model has %zu %s; use loss or accuracy",
                         schema->output_width, schema->class_count ? "classes" : "outputs");
    if (embeddings_init(&trainer->embeddings, schema, &config->model.embeddings, err))
        return err->status;
    size_t count = config->model.layer_count;
    struct layer_config *layers = calloc(count, sizeof *layers);
    if (!layers)
        return error_no_memory(err);
    memcpy(layers, config->model.layers, count * sizeof *layers);
    layers[count - 1].units = (int)schema->output_width;

    struct net_embeddings embedded = {schema->key_count, (size_t)config->model.embeddings.dim,
                                      config->model.embeddings.interaction};
    struct net_shape shape = {schema->input_width + embedded.columns * embedded.dim, layers, count,
                              config->model.loss, embedded};
    int64_t training_rows = largest_part(config, data, SET_TRAIN);
    size_t rows = (size_t)MAX_OF(MIN_OF(training_rows, config->train.batch_size), SCORE_BLOCK_ROWS);
    enum status status = net_new(&shape, rows, &trainer->net, err);
    free(layers);
    if (status != STATUS_OK)
        return status;

    trainer->features = calloc(rows, shape.inputs * sizeof(float));
    trainer->keys = calloc(rows * schema->key_count + 1, sizeof *trainer->keys);
    trainer->targets = calloc(rows, schema->target_width * sizeof(float));
    trainer->held_rows = calloc(rows, sizeof *trainer->held_rows);
    if (data_is_weighted(data) && !(trainer->weights = calloc(rows, sizeof(float))))
        return error_no_memory(err);
    if (!trainer->features || !trainer->keys || !trainer->targets || !trainer->held_rows)
        return error_no_memory(err);
    int64_t evaluated_rows =
        largest_part(config, data, SET_VALIDATION) + largest_part(config, data, SET_TEST);
    return score_ranking_new(schema, evaluated_rows, &trainer->ranking, err);
}

void trainer_fini(struct trainer *trainer)
{
    net_free(trainer->net);
    ranking_free(trainer->ranking);
    embeddings_fini(&trainer->embeddings);
    free(trainer->features);
    free(trainer->keys);
    free(trainer->targets);
    free(trainer->weights);
    free(trainer->held_rows);
}

static void gather(struct trainer *trainer, enum data_set set, const int64_t *rows, size_t count)
{
    data_gather(trainer->data, set, rows, count, trainer->features, trainer->targets);
    if (trainer->embeddings.count == 0)
        return;
    net_place_plain(trainer->net, trainer->features, count, trainer->features);
    data_gather_keys(trainer->data, set, rows, count, trainer->keys);
}

/* Asks all tables before any is awaited, so that together they cost one round trip. */
static psd_status ask_embeddings(const struct trainer *trainer, psd *handle, size_t rows)
{
    psd_status status = PSD_OK;
    for (size_t i = 0; status == PSD_OK && i < trainer->embeddings.count; i++)
        status = psd_prefetch(handle, i, trainer->keys + i * rows, rows);
    return status;
}

static psd_status await_embeddings(struct trainer *trainer, psd *handle, size_t rows)
{
    const struct net *net = trainer->net;
    psd_status status = PSD_OK;
    for (size_t i = 0; status == PSD_OK && i < trainer->embeddings.count; i++)
        status = psd_lookup_strided(handle, i, trainer->keys + i * rows, rows,
                                    trainer->features + net->plain_inputs + i * net->embeddings.dim,
                                    net->inputs);
    return status;
}

static psd_status push_embeddings(const struct trainer *trainer, psd *handle, size_t rows)
{
    const struct net *net = trainer->net;
    psd_status status = PSD_OK;
    for (size_t i = 0; status == PSD_OK && i < trainer->embeddings.count; i++)
        status = psd_push_rows_strided(handle, i, trainer->keys + i * rows, rows,
                                       net->embedded_gradient + i * net->embeddings.dim,
                                       net->inputs - net->plain_inputs);
    return status;
}

/* Returns whether they were held already. */
static bool hold_rows(struct trainer *trainer, const psd_slot *slot)
{
    size_t count = slot->row_count, size = count * sizeof *slot->rows;
    assert(count <= trainer->net->rows_max);
    if (count == trainer->held_count && memcmp(slot->rows, trainer->held_rows, size) == 0)
        return true;
    gather(trainer, SET_TRAIN, slot->rows, count);
    if (trainer->weights)
        data_gather_weights(trainer->data, slot->rows, count, trainer->weights);
    memcpy(trainer->held_rows, slot->rows, size);
    trainer->held_count = count;
    return false;
}

/* Whatever makes this fail also fails the psd_push that follows. */
static void send_early(void *handle, size_t offset)
{
    psd_push_from(handle, offset);
}

static psd_status train_slot(struct trainer *trainer, psd *handle, const psd_slot *slot)
{
    size_t rows = slot->row_count;
    bool foreseen = hold_rows(trainer, slot) && slot->step == trainer->foreseen_step;
    psd_status status = foreseen ? PSD_OK : ask_embeddings(trainer, handle, rows);
    if (status != PSD_OK || (status = await_embeddings(trainer, handle, rows)) != PSD_OK)
        return status;
    struct net_batch batch = {trainer->features, trainer->targets, rows, trainer->weights};
    struct net_listener listener = {send_early, handle};
    double loss =
        net_gradient(trainer->net, slot->values, &batch, slot->seed, slot->gradient, &listener);
    status = push_embeddings(trainer, handle, rows);
    return status == PSD_OK ? psd_push(handle, loss, 0) : status;
}

static psd_status evaluate_slot(struct trainer *trainer, psd *handle, const psd_slot *slot)
{
    enum data_set set = slot->work == PSD_VALIDATE ? SET_VALIDATION : SET_TEST;
    const struct schema *schema = data_schema(trainer->data);
    struct score score = {.ranking = trainer->ranking};
    if (score.ranking)
        ranking_clear(score.ranking);
    trainer->held_count = 0;
    for (size_t first = 0; first < slot->row_count; first += SCORE_BLOCK_ROWS) {
        struct net_batch block = {trainer->features, trainer->targets,
                                  MIN_OF(slot->row_count - first, SCORE_BLOCK_ROWS), NULL};
        gather(trainer, set, slot->rows + first, block.rows);
        psd_status status = ask_embeddings(trainer, handle, block.rows);
        if (status != PSD_OK || (status = await_embeddings(trainer, handle, block.rows)) != PSD_OK)
            return status;
        score_add(&score, trainer->net, slot->values, schema, &block);
    }
    struct findings findings = {0};
    if (schema->class_count > 0 && !score.varied)
        findings.only_class = 1 + (int64_t)score.first_predicted;
    if (score.ranking)
        findings.ranking = ranking_encode(score.ranking, &findings.ranking_size);
    return psd_push_findings(handle, score.loss / (double)score.rows,
                             score.metric / (double)score.rows, &findings);
}

psd_status trainer_answer(struct trainer *trainer, psd *handle, const psd_slot *slot)
{
    psd_status status = slot->work == PSD_TRAIN ? train_slot(trainer, handle, slot)
                                                : evaluate_slot(trainer, handle, slot);
    const psd_slot *likely = status == PSD_OK ? psd_forecast(handle) : NULL;
    trainer->foreseen_step = likely ? likely->step : -1;
    if (!likely)
        return status;
    hold_rows(trainer, likely);
    return ask_embeddings(trainer, handle, likely->row_count);
}
