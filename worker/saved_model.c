#include "worker/saved_model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/store/model_file.h"
#include "worker/weights.h"

char *saved_model_describe(const struct net *net)
{
    json_t *layers = json_array();
    int failed = 0;
    for (size_t i = 0; i < net->layer_count; i++)
        failed |= json_array_append_new(
            layers, json_pack("{sIss}", "units", (json_int_t)net->layers[i].units, "activation",
                              activation_names[net->layers[i].activation]));
    const struct net_embeddings *embeddings = &net->embeddings;
    json_t *description =
        json_pack("{sisIssso}", "version", embeddings->columns ? SAVED_MODEL_VERSION : 1, "inputs",
                  (json_int_t)net->inputs, "loss", loss_names[net->loss], "layers", layers);
    if (embeddings->columns)
        failed |= json_object_set_new(description, "embeddings",
                                      json_pack("{sisiss}", "columns", (int)embeddings->columns,
                                                "dim", (int)embeddings->dim, "interaction",
                                                interaction_names[embeddings->interaction]));
    char *text = failed ? NULL : json_dumps(description, JSON_COMPACT);
    json_decref(description);
    return text;
}

/* -1 if it is not there. */
static int find_name(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    return -1;
}

/* A width is checked against the file's size before anything is allocated for it. */
static bool width_is_possible(json_int_t width, const struct safetensors *file)
{
    return width > 0 && width <= INT_MAX && (uint64_t)width <= file->size;
}

static enum status parse_layer(json_t *json, size_t index, const struct safetensors *file,
                               struct layer_config *layer, struct error *err)
{
    json_int_t units;
    const char *name;
    if (json_unpack(json, "{sIss}", "units", &units, "activation", &name) != 0 ||
        !width_is_possible(units, file))
        return error_set(err, STATUS_INVALID, "layer %zu lacks valid units or an activation",
                         index);
    int activation = find_name(activation_names, name);
    if (activation < 0)
        return error_set(err, STATUS_INVALID, "layer %zu has the unknown activation \"%.40s\"",
                         index, name);
    *layer = (struct layer_config){.units = (int)units, .activation = (enum activation)activation};
    return STATUS_OK;
}

static enum status parse_embeddings(json_t *json, json_int_t inputs,
                                    struct net_embeddings *embeddings, struct error *err)
{
    json_int_t columns, dim;
    const char *name;
    if (json_unpack(json, "{sIsIss}", "columns", &columns, "dim", &dim, "interaction", &name) !=
            0 ||
        columns < 1 || columns > PSD_TABLES_MAX || dim < 1 || dim > PSD_TABLE_WIDTH_MAX ||
        columns * dim > inputs)
        return error_set(err, STATUS_INVALID,
                         "the embeddings lack valid columns, a dim or an interaction");
    int interaction = find_name(interaction_names, name);
    if (interaction < 0)
        return error_set(err, STATUS_INVALID, "has the unknown interaction \"%.40s\"", name);
    *embeddings =
        (struct net_embeddings){(size_t)columns, (size_t)dim, (enum interaction)interaction};
    return STATUS_OK;
}

static enum status parse_net(json_t *json, const struct safetensors *file, size_t rows_max,
                             struct net **out, struct error *err)
{
    json_int_t version, inputs;
    if (json_unpack(json, "{sI}", "version", &version) != 0)
        return error_set(err, STATUS_INVALID, "expected a JSON object with a version");
    if (version < 1 || version > SAVED_MODEL_VERSION)
        return error_set(err, STATUS_INVALID,
                         "has version %" JSON_INTEGER_FORMAT
                         "; this psd-worker reads up to version %d",
                         version, SAVED_MODEL_VERSION);
    const char *loss_name;
    json_t *list;
    if (json_unpack(json, "{sIssso}", "inputs", &inputs, "loss", &loss_name, "layers", &list) !=
            0 ||
        !width_is_possible(inputs, file) || json_array_size(list) == 0 ||
        json_array_size(list) > SAFETENSORS_TENSORS_MAX)
        return error_set(err, STATUS_INVALID, "lacks valid inputs, a loss or layers");
    int loss = find_name(loss_names, loss_name);
    if (loss < 0)
        return error_set(err, STATUS_INVALID, "has the unknown loss \"%.40s\"", loss_name);
    struct net_embeddings embeddings = {0};
    if (version > 1 &&
        parse_embeddings(json_object_get(json, "embeddings"), inputs, &embeddings, err))
        return err->status;

    size_t count = json_array_size(list);
    struct layer_config *layers = calloc(count, sizeof *layers);
    if (!layers)
        return error_no_memory(err);
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++)
        status = parse_layer(json_array_get(list, i), i, file, &layers[i], err);
    struct net_shape shape = {(size_t)inputs, layers, count, (enum loss)loss, embeddings};
    if (status == STATUS_OK)
        status = net_new(&shape, rows_max, out, err);
    free(layers);
    return status;
}

static enum status read_schema(const struct safetensors *file, struct schema **out,
                               struct error *err)
{
    if (schema_from_json(safetensors_metadata(file, SAVED_MODEL_SCHEMA_KEY),
                         safetensors_metadata(file, SAVED_MODEL_HINT_KEY), out, err) == STATUS_OK)
        return STATUS_OK;
    error_prefix(err, SAVED_MODEL_SCHEMA_KEY);
    return err->status;
}

enum status saved_model_read_schema(const char *path, struct schema **out, struct error *err)
{
    struct safetensors *file;
    *out = NULL;
    enum status status = safetensors_open(path, &file, err);
    if (status != STATUS_OK)
        return status;
    if (safetensors_metadata(file, SAVED_MODEL_SCHEMA_KEY) &&
        (status = read_schema(file, out, err)) != STATUS_OK)
        error_prefix(err, "%s", path);
    safetensors_free(file);
    return status;
}

static enum status read_metadata(struct saved_model *model, const struct safetensors *file,
                                 size_t rows_max, struct error *err)
{
    const char *net_text = safetensors_metadata(file, SAVED_MODEL_NET_KEY);
    const char *schema_text = safetensors_metadata(file, SAVED_MODEL_SCHEMA_KEY);
    if (!net_text || !schema_text)
        return error_set(err, STATUS_INVALID,
                         "has no \"%s\" in its metadata, so its layers and columns are unknown; "
                         "expected the train.output of a job that psd-worker trained",
                         net_text ? SAVED_MODEL_SCHEMA_KEY : SAVED_MODEL_NET_KEY);
    json_t *json = json_loads(net_text, JSON_REJECT_DUPLICATES, NULL);
    enum status status = parse_net(json, file, rows_max, &model->net, err);
    json_decref(json);
    if (status != STATUS_OK) {
        error_prefix(err, SAVED_MODEL_NET_KEY);
        return status;
    }
    if (read_schema(file, &model->schema, err))
        return err->status;
    const struct schema *schema = model->schema;
    const struct net *net = model->net;
    if (schema->input_width != net->plain_inputs || schema->key_count != net->embeddings.columns ||
        schema->output_width != net->outputs || schema->loss != net->loss)
        return error_set(err, STATUS_INVALID,
                         SAVED_MODEL_NET_KEY " and " SAVED_MODEL_SCHEMA_KEY
                                             " disagree on the inputs, the outputs or the loss");
    return embeddings_init(&model->embeddings, schema,
                           &(struct embeddings_config){.dim = (int)net->embeddings.dim}, err);
}

enum status saved_model_read(struct saved_model *model, const char *path, size_t rows_max,
                             struct error *err)
{
    *model = (struct saved_model){0};
    struct safetensors *file;
    enum status status = model_file_open(path, &file, err);
    if (status != STATUS_OK)
        return status;
    status = read_metadata(model, file, rows_max, err);
    if (status == STATUS_OK) {
        model->parameters = calloc(model->net->parameter_count, sizeof(float));
        status = model->parameters
                     ? weights_read(model->net, &model->embeddings, file, model->parameters, err)
                     : error_no_memory(err);
    }
    if (status != STATUS_OK)
        error_prefix(err, "%s", path);
    if (model->embeddings.count > 0)
        model->file = file;
    else
        safetensors_free(file);
    return status;
}

void saved_model_fini(struct saved_model *model)
{
    net_free(model->net);
    free(model->parameters);
    schema_free(model->schema);
    embeddings_fini(&model->embeddings);
    safetensors_free(model->file);
}
