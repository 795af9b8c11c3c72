/* The calls of the training loop. Each checks its place in the sequence, tells the core, and waits
 * for a fact to hold. */
#include <Random123/philox.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/mapping.h"
#include "common/client/embed.h"
#include "common/client/handle.h"
#include "common/client/sized.h"
#include "common/job/shuffle.h"

psd_status psd_join(psd *handle)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK || handle->session)
        return checked;
    handle->session = session_new(handle->config, handle->key, handle->task, &handle->callbacks);
    return handle_result(handle, handle->session
                                     ? STATUS_OK
                                     : error_set(&handle->error, STATUS_FAILED,
                                                 "out of memory, threads or descriptors"));
}

/* Ends a call that entered the session, with the job's failure if it has failed. */
static psd_status leave(psd *handle, const struct client *client, enum status status)
{
    const struct client_facts *facts = client_facts(client);
    if (status == STATUS_OK && facts->over && facts->error.status != STATUS_OK) {
        handle->error = facts->error;
        status = facts->error.status;
    }
    session_leave(handle->session);
    return handle_result(handle, status);
}

static bool has_offers(struct client *client, void *unused)
{
    (void)unused;
    return client_facts(client)->offers || client_facts(client)->over;
}

psd_status psd_exchange(psd *handle, const void *data, size_t size, const psd_bytes **offers)
{
    psd_status joined = psd_join(handle);
    if (joined != PSD_OK)
        return joined;
    if (handle->declared || !offers || (size > 0 && !data) || size > WIRE_DOCUMENT_MAX)
        return handle_misuse(handle,
                             "psd_exchange takes up to %d MiB, and comes before psd_declare",
                             WIRE_DOCUMENT_MAX >> 20);
    struct client *client = session_enter(handle->session);
    enum status status =
        handle->offered ? STATUS_OK : client_offer(client, data, size, &handle->error);
    if ((handle->offered = status == STATUS_OK))
        status = session_wait(handle->session, has_offers, NULL, &handle->error);
    *offers = client_facts(client)->offers;
    handle->declared = client_facts(client)->over && !*offers;
    return leave(handle, client, status);
}

static bool is_welcomed(struct client *client, void *unused)
{
    (void)unused;
    return client_facts(client)->welcomed || client_facts(client)->over;
}

static bool retract(psd *handle)
{
    bool retracted = client_retract(session_enter(handle->session));
    session_leave(handle->session);
    if (retracted) {
        handle->declaring = handle->declared = false;
        handle->declaration = NULL;
    }
    return retracted;
}

psd_status psd_declare(psd *handle, const psd_model *model)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    if (handle->declared && !retract(handle))
        return handle_misuse(handle, "the model is declared already");
    struct declaration *declaration = NULL;
    struct first_rows first_rows[TABLES_MAX];
    psd_model whole = PSD_MODEL_INIT;
    enum status status = STATUS_OK;
    if (!handle->declaring &&
        (status = sized_copy(&sized_model, &whole, model, &handle->error)) == STATUS_OK)
        status = declare_model(handle->config, &whole, &declaration, first_rows, &handle->error);
    if (status != STATUS_OK)
        return handle_result(handle, status);
    if ((checked = psd_join(handle)) != PSD_OK) {
        declaration_free(declaration);
        return checked;
    }
    struct client *client = session_enter(handle->session);
    if (declaration) {
        handle->declaration = declaration;
        status = client_declare(client, declaration, whole.values, first_rows, whole.build,
                                &handle->error);
    }
    handle->declaring = true;
    if (status == STATUS_OK)
        status = session_wait(handle->session, is_welcomed, NULL, &handle->error);
    handle->declared = status == STATUS_OK;
    return leave(handle, client, status);
}

static uint64_t seed_of(const struct config *config, const struct work *work)
{
    uint64_t seed = (uint64_t)config->train.seed, step = (uint64_t)work->step;
    philox4x32_ctr_t counter = {
        {(uint32_t)step, (uint32_t)(step >> 32), (uint32_t)work->slot, UINT32_MAX}};
    philox4x32_ctr_t bits =
        philox4x32(counter, ((philox4x32_key_t){{(uint32_t)seed, (uint32_t)(seed >> 32)}}));
    return (uint64_t)bits.v[1] << 32 | bits.v[0];
}

static bool list_rows(const psd *handle, const struct plan *plan, const struct work *work,
                      struct row_list *list)
{
    const struct work *last = &list->of;
    if (last->rows == work->rows && last->first == work->first && last->epoch == work->epoch &&
        last->kind == work->kind)
        return true;
    if ((size_t)work->rows > list->capacity) {
        int64_t *rows = realloc(list->numbers, (size_t)work->rows * sizeof *rows);
        if (!rows)
            return false;
        list->numbers = rows;
        list->capacity = (size_t)work->rows;
    }
    const struct row_counts *train = &plan->rows[SET_TRAIN];
    bool shuffles = work->kind == WORK_TRAIN && handle->config->train.shuffle;
    struct shuffle shuffle;
    if (shuffles)
        shuffle_init(&shuffle, train->parts ? train->parts[handle->task] : train->total,
                     handle->config->train.seed, work->epoch, train->parts ? handle->task : 0);
    for (int64_t i = 0; i < work->rows; i++)
        list->numbers[i] = shuffles ? shuffle_at(&shuffle, work->first + i) : work->first + i;
    list->of = *work;
    return true;
}

static bool present(const psd *handle, const struct client *client, const struct work *work,
                    struct row_list *list, psd_slot *slot)
{
    const struct client_facts *facts = client_facts(client);
    if (!list_rows(handle, facts->plan, work, list))
        return false;
    *slot = (psd_slot){
        .work = work->kind == WORK_TRAIN  ? PSD_TRAIN
                : work->kind == WORK_TEST ? PSD_TEST
                                          : PSD_VALIDATE,
        .step = work->step,
        .epoch = work->epoch,
        .index = work->slot,
        .seed = seed_of(handle->config, work),
        .rows = list->numbers,
        .row_count = (size_t)work->rows,
        .values = work->values,
        .gradient = work->gradient,
        .value_count = (size_t)facts->declaration->total,
    };
    return true;
}

static bool takes_work(struct client *client, void *work)
{
    return client_take(client, work) || client_facts(client)->over;
}

psd_status psd_next(psd *handle, const psd_slot **slot)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    if (!slot || !handle->declared || handle->holds_slot)
        return handle_misuse(
            handle, "psd_next comes after psd_declare, and after the last slot was pushed");
    struct client *client = session_enter(handle->session);
    struct work work;
    enum status status = session_wait(handle->session, takes_work, &work, &handle->error);
    handle->holds_slot = client_facts(client)->computing;
    handle->findings = (struct findings){0};
    if (handle->holds_slot && !present(handle, client, &work, &handle->rows, &handle->slot))
        status = error_no_memory(&handle->error);
    if (!handle->holds_slot)
        handle->slot = (psd_slot){.work = PSD_END,
                                  .step = client_facts(client)->progress.step,
                                  .epoch = client_facts(client)->progress.epoch};
    *slot = &handle->slot;
    return leave(handle, client, status);
}

psd_pin *psd_pin_array(const float *array)
{
    return mapping_pin(array);
}

void psd_unpin(psd_pin *pin)
{
    mapping_unpin(pin);
}

psd_status psd_push_from(psd *handle, size_t offset)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    if (!handle->holds_slot || handle->slot.work != PSD_TRAIN || offset > handle->slot.value_count)
        return handle_misuse(
            handle, "psd_push_from needs a training slot, and an offset inside its gradient");
    if (client_push_from(session_enter(handle->session), (int64_t)offset))
        session_flush(handle->session);
    session_leave(handle->session);
    return PSD_OK;
}

_Static_assert(PSD_MEANS_MAX == MEANS_MAX, "the header states the limit");

static bool holds_evaluation(const psd *handle)
{
    return handle->holds_slot && handle->slot.work != PSD_TRAIN;
}

psd_status psd_report(psd *handle, const double *means, size_t count)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    int mean_count = handle->declaration ? handle->declaration->means.count : 0;
    if (!holds_evaluation(handle) || !means || count != (size_t)mean_count)
        return handle_misuse(
            handle,
            "psd_report needs a slot of an evaluation, and the %d means that the model names",
            mean_count);
    handle->findings.means = memcpy(handle->means, means, count * sizeof *means);
    return PSD_OK;
}

psd_status psd_rank(psd *handle, const float *scores, const uint8_t *positive, size_t count)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    if (!holds_evaluation(handle) || !scores || !positive || count != handle->slot.row_count)
        return handle_misuse(
            handle,
            "psd_rank needs a slot of an evaluation, and a score and a class for each of its rows");
    ranking_free(handle->ranking);
    handle->findings.ranking_size = 0;
    if (!(handle->ranking = ranking_new((int64_t)count)))
        return handle_result(handle, error_no_memory(&handle->error));
    for (size_t row = 0; row < count; row++)
        ranking_add(handle->ranking, scores[row], positive[row]);
    handle->findings.ranking = ranking_encode(handle->ranking, &handle->findings.ranking_size);
    return PSD_OK;
}

psd_status psd_push_findings(psd *handle, double loss, double metric,
                             const struct findings *findings)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    if (!handle->holds_slot)
        return handle_misuse(handle, "there is no slot to push; psd_next gives one");
    handle->holds_slot = false;
    client_finish(session_enter(handle->session), loss, metric, findings);
    if (!handle->prefetches || !session_is_local(handle->session))
        session_flush(handle->session);
    session_leave(handle->session);
    return PSD_OK;
}

void psd_promise_prefetch(psd *handle)
{
    handle->prefetches = true;
}

psd_status psd_push(psd *handle, double loss, double metric)
{
    return handle ? psd_push_findings(handle, loss, metric, &handle->findings) : PSD_INVALID;
}

const psd_slot *psd_forecast(psd *handle)
{
    if (!handle || !handle->declared || handle->holds_slot)
        return NULL;
    struct client *client = session_enter(handle->session);
    struct work work;
    bool known = client_forecast(client, &work) &&
                 present(handle, client, &work, &handle->rows, &handle->slot);
    session_leave(handle->session);
    return known ? &handle->slot : NULL;
}

const psd_slot *psd_preview(psd *handle, int64_t step, int index)
{
    if (!handle || !handle->declared)
        return NULL;
    struct client *client = session_enter(handle->session);
    struct work work;
    bool known = client_preview(client, step, index, &work) &&
                 present(handle, client, &work, &handle->previewed_rows, &handle->previewed);
    if (known)
        client_load_ahead(client);
    session_leave(handle->session);
    return known ? &handle->previewed : NULL;
}

int64_t psd_fewest_rows(psd *handle)
{
    if (!handle || !handle->declared)
        return 0;
    int64_t rows = client_fewest_rows(session_enter(handle->session));
    session_leave(handle->session);
    return rows;
}

const psd_progress *psd_get_progress(psd *handle)
{
    static const psd_progress none = {
        .loss = NAN, .validation_loss = NAN, .validation_metric = NAN};
    if (!handle || !handle->session)
        return &none;
    handle->progress = client_facts(session_enter(handle->session))->progress;
    session_leave(handle->session);
    return &handle->progress;
}

const char *psd_result(psd *handle)
{
    if (!handle || !handle->session)
        return NULL;
    const char *result = client_facts(session_enter(handle->session))->result;
    session_on_overstay(handle->session, NULL, NULL);
    session_leave(handle->session);
    return result;
}
