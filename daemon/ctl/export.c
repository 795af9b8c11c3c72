#include "daemon/ctl/export.h"

#include "common/store/model_file.h"
#include "daemon/ctl/offline.h"

struct output {
    const char *path;
    struct model_writer *writer; /* NULL for a model without tables. */
};

static enum status begin(void *context, const struct declaration *declaration,
                         const struct table_summary *summaries, struct error *err)
{
    struct output *output = context;
    model_writer_free(output->writer);
    output->writer = NULL;
    return model_writer_open(output->path, declaration, summaries, &output->writer, err);
}

static enum status add(void *context, size_t table, const void *keys, const void *values,
                       size_t count, struct error *err)
{
    return model_writer_add(((struct output *)context)->writer, table, keys, values, count, err);
}

enum status export_model(struct control *control, const char *state_dir, const char *path,
                         int64_t *step, struct error *err)
{
    struct output output = {.path = path};
    struct row_sink sink = {&output, begin, add};
    struct model_copy model;
    enum status status = control ? control_export(control, &sink, &model, err)
                                 : offline_model(state_dir, &sink, &model, err);
    if (status == STATUS_OK)
        status = model.declaration->table_count > 0
                     ? model_writer_finish(output.writer, model.declaration, model.values, err)
                     : model_file_write(path, model.declaration, model.values, err);
    *step = model.step;
    model_writer_free(output.writer);
    model_copy_fini(&model);
    return status;
}
