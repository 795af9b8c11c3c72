/* Gathers a configuration's sources into one document: the file, TF_CONFIG, --set and --ps, each
 * overriding those before it. */
#include "common/config/config.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/config/reader.h"
#include "common/config/scalar.h"

static enum status parse_file(struct document *document, const char *path, struct error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_set(err, STATUS_INVALID, "cannot open the cluster file %s: %s", path,
                         strerror(errno));
    char *bytes = malloc(DOCUMENT_BYTES_MAX + 1);
    size_t size = bytes ? fread(bytes, 1, DOCUMENT_BYTES_MAX + 1, file) : 0;
    enum status status;
    if (!bytes)
        status = error_no_memory(err);
    else if (ferror(file))
        status = error_set(err, STATUS_INVALID, "cannot read the cluster file %s: %s", path,
                           strerror(errno));
    else
        status =
            document_parse(document, bytes, size, (struct origin){path, 1}, &document->root, err);
    free(bytes);
    fclose(file);
    return status;
}

static enum status rename_alias(struct node *section, const char *path, const char *spelling,
                                const char *name, struct error *err)
{
    struct node *alias = node_member(section, spelling);
    const struct node *named = node_member(section, name);
    if (!alias)
        return STATUS_OK;
    if (named && named->origin.name == alias->origin.name)
        return origin_error(alias->origin, err, "%s has both %s and %s; keep one", path, name,
                            spelling);
    node_remove(section, named);
    alias->key = name;
    return STATUS_OK;
}

/* Gives other spellings of a key its own name, so that an override replaces it under either. */
static enum status rename_aliases(struct document *document, struct error *err)
{
    struct node *optimizer = node_member(document->root, "optimizer");
    struct node *groups = node_member(optimizer, "groups");
    struct node *rows = node_member(optimizer, "embeddings");
    if (rename_alias(node_member(document->root, "cluster"), "cluster", "workers", "worker", err) ||
        rename_alias(optimizer, "optimizer", "lr", "learning_rate", err) ||
        rename_alias(optimizer, "optimizer", "eps", "epsilon", err) ||
        rename_alias(rows, "optimizer.embeddings", "lr", "learning_rate", err) ||
        rename_alias(rows, "optimizer.embeddings", "eps", "epsilon", err))
        return STATUS_INVALID;
    for (struct node *group = groups ? groups->first : NULL; group; group = group->next)
        if (rename_alias(group, "a group", "lr", "learning_rate", err))
            return STATUS_INVALID;
    return STATUS_OK;
}

static enum status apply_override(struct document *document, const char *text, struct error *err)
{
    size_t length = strcspn(text, "=");
    char name[KEY_PATH_MAX];
    snprintf(name, sizeof name, "--set %.*s", (int)length, text);
    struct origin origin = {.name = document_copy(document, name, strlen(name))};
    const char *path = document_copy(document, text, length), *yaml = text + length;
    if (!origin.name || !path)
        return error_no_memory(err);
    if (*yaml++ != '=')
        return origin_error(origin, err, "expected KEY=VALUE, such as train.epochs=10");
    char first = yaml[strspn(yaml, " \t")];
    if (!first || first == '#')
        return origin_error(origin, err, "the value is empty; write null to unset the key");

    struct node *value;
    enum status status = document_parse(document, yaml, strlen(yaml), origin, &value, err);
    if (status == STATUS_OK)
        status = document_set(document, path, value, err);
    return status == STATUS_OK ? rename_aliases(document, err) : status;
}

static enum status gather(struct document *document, const struct config_source *source,
                          const char *path, struct error *err)
{
    enum status status = parse_file(document, path, err);
    if (status != STATUS_OK)
        return status;
    if (document->root->kind == NODE_TEXT || document->root->kind == NODE_LIST)
        return origin_error(document->root->origin, err,
                            "this is not a cluster file; expected YAML keys, such as "
                            "cluster: {ps: [localhost:2222], worker: 2}");
    if ((status = rename_aliases(document, err)) == STATUS_OK)
        status = environment_apply(document, err);
    for (size_t i = 0; i < source->override_count && status == STATUS_OK; i++)
        status = apply_override(document, source->overrides[i], err);
    if (status != STATUS_OK || !source->ps)
        return status;
    struct node *ps = document_node(document, NODE_TEXT, (struct origin){.name = "--ps"});
    if (!ps)
        return error_no_memory(err);
    ps->text = source->ps;
    return document_set(document, "cluster.ps", ps, err);
}

/* systemd hands a service its own copy of a key that only root may read: under the file's name, or
 * with "keys_" before it when the unit loads a whole folder as the credential "keys". */
static enum status use_credential(struct config *config, struct error *err)
{
    static const char *const prefixes[] = {"", "keys_"};

    const char *dir = environment_get("CREDENTIALS_DIRECTORY");
    char **key_file = &config->security.key_file;
    for (size_t i = 0; dir && *key_file && i < COUNT_OF(prefixes); i++) {
        char *copy;
        if (asprintf(&copy, "%s/%s%s", dir, prefixes[i], strrchr(*key_file, '/') + 1) < 0)
            return error_no_memory(err);
        if (access(copy, F_OK) == 0) {
            free(*key_file);
            *key_file = copy;
            break;
        }
        free(copy);
    }
    return STATUS_OK;
}

/* --run-dir, else the first of systemd's state directories, else NULL. */
static enum status find_run_dir(const char *given, const char *current_dir, char **out,
                                struct error *err)
{
    const char *state = given ? NULL : environment_get("STATE_DIRECTORY");
    if (!given && !state)
        return STATUS_OK;
    if (!(*out = reader_join_path(current_dir, given ? given : state)))
        return error_no_memory(err);
    if (state)
        (*out)[strcspn(*out, ":")] = '\0';
    if (!scalar_is_printable(*out))
        return error_set(err, STATUS_INVALID, "the run directory's path must be printable UTF-8");
    return STATUS_OK;
}

static enum status build(struct config *config, const struct node *root, const char *path,
                         const char *given_run_dir, struct error *err)
{
    char *current_dir = getcwd(NULL, 0), *file_dir = NULL, *run_dir = NULL;
    if (!current_dir)
        return error_set(err, STATUS_INVALID, "cannot find the current folder: %s",
                         strerror(errno));
    if ((config->path = reader_join_path(current_dir, path)))
        file_dir = strndup(config->path, strrchr(config->path, '/') - config->path);
    enum status status =
        file_dir ? find_run_dir(given_run_dir, current_dir, &run_dir, err) : error_no_memory(err);

    struct reader reader = {config, root, current_dir, file_dir, run_dir, err};
    if (status == STATUS_OK)
        status = reader_document(&reader);
    if (status == STATUS_OK)
        status = reader_resolve(&reader);
    if (status == STATUS_OK)
        status = use_credential(config, err);
    free(run_dir);
    free(file_dir);
    free(current_dir);
    return status;
}

enum status config_load(const struct config_source *source, struct config **out, struct error *err)
{
    const char *path = source->path ? source->path : environment_get("PSD_CONFIG");
    if (!path)
        return error_set(err, STATUS_INVALID, "no cluster file; give -c FILE or set PSD_CONFIG");
    struct config *config = calloc(1, sizeof *config);
    if (!config)
        return error_no_memory(err);

    config->cluster.ps_from_flag = source->ps != NULL;
    struct document document = {0};
    enum status status = gather(&document, source, path, err);
    if (status == STATUS_OK)
        status = build(config, document.root, path, source->run_dir, err);
    document_fini(&document);
    if (status == STATUS_OK)
        *out = config;
    else
        config_free(config);
    return status;
}

static void names_fini(struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    struct data_config *data = &config->data;
    names_fini(&data->ignore);
    names_fini(&data->categorical);
    names_fini(&data->format.missing_values);
    names_fini(&data->train.further);
    names_fini(&data->validation.further);
    names_fini(&data->test.further);
    names_fini(&config->model.class_weight.classes);
    names_fini(&config->model.embeddings.columns);
    for (size_t i = 0; i < config->optimizer.group_count; i++)
        names_fini(&config->optimizer.groups[i].match);
    for (size_t i = 0; i < config->variable_count; i++) {
        free(config->variables[i].name);
        free(config->variables[i].values);
    }
    void *const owned[] = {
        config->path,
        config->job,
        config->cluster.ps,
        config->cluster.address_dir,
        config->model.layers,
        config->model.init,
        config->optimizer.groups,
        data->train.features,
        data->train.labels,
        data->validation.features,
        data->validation.labels,
        data->test.features,
        data->test.labels,
        data->label,
        data->weight,
        data->cache_dir,
        data->format.encoding,
        data->format.delimiter,
        config->model.class_weight.weights,
        config->train.output,
        config->train.history,
        config->state.dir,
        config->variables,
        config->security.key_file,
        config->metrics,
    };
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        free(owned[i]);
    free(config);
}
