/* What this worker tells the lead on every connection: its offer and its model. */
#include <stdlib.h>
#include <string.h>

#include "common/client/core_state.h"

void model_drop_offers(struct client *client)
{
    for (; client->offer_count > 0; client->offer_count--)
        free((void *)client->offers[client->offer_count - 1].data);
}

void model_drop(struct client *client)
{
    for (int shard = 0; client->links && shard < client->shards; shard++) {
        free(client->links[shard].halves);
        client->links[shard].halves = NULL;
    }
    client->host.unshared->destroy(client->first_values);
    for (size_t i = 0; client->tables && i < client->declaration->table_count; i++) {
        reading_fini(&client->tables[i].reading);
        row_sums_fini(&client->tables[i].gradient);
    }
    free(client->tables);
    declaration_free(client->declaration);
    free(client->slices);
    free(client->sum.terms);
    free(client->build);
    client->facts.declaration = client->declaration = NULL;
    client->first_values = NULL;
    client->tables = NULL;
    client->slices = NULL;
    client->sum.terms = NULL;
    client->build = NULL;
}

enum status model_introduce(struct client *client, struct error *err)
{
    if (client->links[0].stage != LINK_ACCEPTED)
        return STATUS_OK;
    if (client->offer && !client->offer_sent)
        client_send(client, 0,
                    &(struct message){.type = MSG_OFFER,
                                      .task = client->facts.task,
                                      .payload = client->offer,
                                      .size = (int64_t)client->offer_size});
    client->offer_sent = client->offer != NULL;
    if (!client->declaration)
        return STATUS_OK;
    const char *lacking =
        client->declaration->table_count > 0 && !client->lead_takes_tables ? "embedding tables"
        : declaration_is_extended(client->declaration) && !client->lead_takes_extended
            ? "frozen variables and aliases"
            : NULL;
    if (lacking) {
        error_record(&client->fault, STATUS_REFUSED, "psd 0 is too old for %s", lacking);
        return STATUS_OK;
    }
    char *text = json_dumps(client->declaration->json, JSON_COMPACT);
    if (!text)
        return error_no_memory(err);
    client_send(client, 0,
                &(struct message){.type = MSG_DECLARE,
                                  .text = client->build,
                                  .payload = text,
                                  .size = (int64_t)strlen(text)});
    free(text);
    return STATUS_OK;
}

void *payload_copy(const void *data, size_t size)
{
    char *copy = calloc(size + 1, 1);
    return copy && size ? memcpy(copy, data, size) : copy;
}

enum status client_offer(struct client *client, const void *data, size_t size, struct error *err)
{
    client->offers = calloc((size_t)client->config->cluster.workers, sizeof *client->offers);
    client->offer = client->offers ? payload_copy(data, size) : NULL;
    client->offer_size = size;
    return client->offer ? model_introduce(client, err) : error_no_memory(err);
}

bool model_use_slots(struct client *client, int slots)
{
    plan_set_slots(&client->plan, client->config, slots);
    size_t count = (size_t)plan_slots(&client->plan, SET_TRAIN);
    free(client->slices);
    free(client->sum.terms);
    client->slices = calloc(count, sizeof *client->slices);
    client->sum.terms = calloc(count, sizeof *client->sum.terms);
    return client->slices && client->sum.terms;
}

enum status client_declare(struct client *client, struct declaration *declaration,
                           const float *first_values, const struct first_rows *first_rows,
                           const char *build, struct error *err)
{
    size_t size = (size_t)declaration_size(declaration) * sizeof(float);
    client->facts.declaration = client->declaration = declaration;
    client->facts.plan = &client->plan;
    plan_init(&client->plan, client->config, declaration);
    client->facts.progress.steps = client->plan.steps;
    client->facts.progress.epochs = plan_epochs(&client->plan);
    client->build = strdup(build ? build : "");
    client->first_values = client->host.unshared->create(size);
    client->tables = calloc(declaration->table_count + 1, sizeof *client->tables);
    bool allocated = model_use_slots(client, client->config->sync.slots) && client->build &&
                     client->first_values && client->tables;
    for (size_t i = 0; allocated && i < declaration->table_count; i++)
        client->tables[i].first = first_rows[i];
    for (int shard = 0; allocated && shard < client->shards; shard++) {
        struct shard_link *link = &client->links[shard];
        link->range = declaration_range(declaration, shard, client->shards);
        if (client->config->cluster.bf16)
            allocated =
                (link->halves = calloc((size_t)link->range.chunk, sizeof *link->halves)) != NULL;
    }
    if (!allocated) {
        client_lack_memory(client);
        return error_no_memory(err);
    }
    if (size > 0)
        memcpy(client->first_values->base, first_values, size);
    return model_introduce(client, err);
}

enum status model_receive_offer(struct client *client, const struct message *offer,
                                struct error *err)
{
    if (client->facts.offers) /* Again, after a redial. */
        return STATUS_OK;
    if (!client->offer || offer->task != client->offer_count)
        return error_set(err, STATUS_FAILED, "offers came out of order");
    void *copy = payload_copy(offer->payload, (size_t)offer->size);
    if (!copy)
        return error_no_memory(err);
    client->offers[client->offer_count++] = (psd_bytes){copy, (size_t)offer->size};
    if (client->offer_count == client->config->cluster.workers)
        client->facts.offers = client->offers;
    return STATUS_OK;
}
