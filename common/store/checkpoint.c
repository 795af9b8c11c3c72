#include "common/store/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/job/layout.h"
#include "common/store/atomic_file.h"
#include "common/store/checkpoint_format.h"
#include "common/store/state_names.h"

static bool concerns(const struct state_file *file, int shard, int shards)
{
    return file->kind == STATE_CHECKPOINT && !file->suffix[0] &&
           (file->shards != shards || file->shard == shard);
}

enum status checkpoint_list(const char *dir, int shard, int shards, struct checkpoint_id **ids,
                            size_t *count, struct error *err)
{
    struct state_file *files;
    size_t file_count, used = 0;
    enum status status = state_files_list(dir, &files, &file_count, err);
    if (status != STATUS_OK)
        return status;
    struct checkpoint_id *found = calloc(file_count + 1, sizeof *found);
    for (size_t i = 0; found && i < file_count; i++)
        if (concerns(&files[i], shard, shards) &&
            !(used && same_checkpoint(found[used - 1], files[i].id)))
            found[used++] = files[i].id;
    free(files);
    if (!found)
        return error_no_memory(err);
    *ids = found;
    *count = used;
    return STATUS_OK;
}

enum status checkpoint_prune(const char *dir, int shard, int shards,
                             const struct checkpoint_id *keep, size_t keep_count, struct error *err)
{
    struct state_file *files;
    size_t count;
    enum status status = state_files_list(dir, &files, &count, err);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < count; i++) {
        bool kept = !concerns(&files[i], shard, shards);
        for (size_t k = 0; k < keep_count && !kept; k++)
            kept = same_checkpoint(keep[k], files[i].id);
        /* One stubborn file must not keep the rest from going, and fill the disk. */
        if (!kept && state_file_remove(dir, &files[i], err) != STATUS_OK)
            status = STATUS_FAILED;
    }
    free(files);
    return status;
}

enum status checkpoint_write(const char *dir, const struct snapshot *snapshot, struct error *err)
{
    struct state_file file = {.kind = STATE_CHECKPOINT,
                              .shard = snapshot->shard,
                              .shards = snapshot->shards,
                              .id = snapshot->id};
    char path[PATH_MAX];
    enum status status = state_file_path(dir, &file, path, err);
    if (status != STATUS_OK)
        return status;
    struct checkpoint_image image;
    status = checkpoint_image_init(&image, snapshot, err);
    if (status == STATUS_OK)
        status = atomic_file_write(path, image.parts, image.part_count, err);
    checkpoint_image_fini(&image);
    return status;
}

/* One verified file. */
struct piece {
    char path[PATH_MAX];
    struct safetensors *file;
    struct checkpoint_view view;
};

/* Closes whatever file the piece held. The caller frees piece->file whatever the outcome. */
static enum status piece_load(struct piece *piece, const char *dir, const struct state_file *name,
                              struct error *err)
{
    safetensors_free(piece->file);
    piece->file = NULL;
    if (state_file_path(dir, name, piece->path, err) != STATUS_OK ||
        safetensors_open(piece->path, &piece->file, err) != STATUS_OK)
        return err->status = STATUS_FAILED; /* Bad state is not bad input. */
    const struct checkpoint_view *view = &piece->view;
    enum status status = checkpoint_verify(piece->file, &piece->view, err);
    if (status == STATUS_OK && (!same_checkpoint(view->id, name->id) ||
                                view->shard != name->shard || view->shards != name->shards))
        status = error_set(err, STATUS_FAILED, "it holds another checkpoint than its name says");
    if (status != STATUS_OK)
        error_prefix(err, "%s", piece->path);
    return status;
}

/* Gives the snapshot the piece's record, and room for the same arrays. */
static enum status adopt(struct snapshot *snapshot, const struct checkpoint_view *view,
                         struct error *err)
{
    snapshot->record = strndup(view->record->data, view->record->size);
    bool ok = snapshot->record != NULL;
    for (size_t i = 0; ok && i < view->array_count; i++)
        ok = snapshot_add(snapshot, view->arrays[i].name) != NULL;
    return ok ? STATUS_OK : error_no_memory(err);
}

static enum status copy_overlap(struct snapshot *snapshot, const struct piece *piece,
                                struct error *err)
{
    const struct checkpoint_view *view = &piece->view;
    struct range to = layout_range(snapshot->total, snapshot->shard, snapshot->shards);
    struct range from = layout_range(view->total, view->shard, view->shards);
    int64_t first = MAX_OF(to.first, from.first);
    int64_t count = MIN_OF(to.first + to.count, from.first + from.count) - first;

    bool alike = view->total == snapshot->total && view->array_count == snapshot->array_count;
    for (size_t i = 0; alike && i < view->array_count; i++) {
        float *array = snapshot_find(snapshot, view->arrays[i].name);
        alike = array != NULL;
        if (alike && count > 0)
            memcpy(array + (first - to.first),
                   (const char *)view->arrays[i].data +
                       (size_t)(first - from.first) * sizeof(float),
                   (size_t)count * sizeof(float));
    }
    if (!alike)
        return error_set(err, STATUS_FAILED, "%s: its arrays differ from the other shards'",
                         piece->path);
    return STATUS_OK;
}

/* Whether the file holds part of the snapshot's range. An empty range takes its record and the
 * names of its arrays from the file with the nearest element. */
static bool is_needed(const struct state_file *name, const struct snapshot *snapshot)
{
    if (name->shards == snapshot->shards)
        return name->shard == snapshot->shard;
    if (snapshot->total == 0)
        return name->shard == snapshot->shard * name->shards / snapshot->shards;
    struct range wanted = layout_range(snapshot->total, snapshot->shard, snapshot->shards);
    struct range held = layout_range(snapshot->total, name->shard, name->shards);
    int64_t first = MIN_OF(wanted.first, snapshot->total - 1);
    return held.count > 0 && held.first < first + MAX_OF(wanted.count, 1) &&
           first < held.first + held.count;
}

/* Fills the snapshot from the file `name` and its siblings, holding one at a time. */
static enum status assemble(const char *dir, struct state_file name, struct snapshot *snapshot,
                            struct error *err)
{
    struct piece piece = {0};
    enum status status = piece_load(&piece, dir, &name, err);
    snapshot->total = piece.view.total;
    for (name.shard = 0; name.shard < name.shards && status == STATUS_OK; name.shard++) {
        if (!is_needed(&name, snapshot))
            continue;
        if (piece.view.shard != name.shard)
            status = piece_load(&piece, dir, &name, err);
        if (status == STATUS_OK && !snapshot->record)
            status = adopt(snapshot, &piece.view, err);
        if (status == STATUS_OK)
            status = copy_overlap(snapshot, &piece, err);
    }
    safetensors_free(piece.file);
    return status;
}

/* Picks the file that tells the model's size: the shard's own, or else the last of another layout
 * that starts no later than this shard, which is nearly always needed anyway. */
static enum status choose_file(const char *dir, struct checkpoint_id id, int shard, int shards,
                               struct state_file *chosen, struct error *err)
{
    struct state_file *files;
    size_t count;
    enum status status = state_files_list(dir, &files, &count, err);
    if (status != STATUS_OK)
        return status;
    *chosen = (struct state_file){0};
    for (size_t i = 0; i < count && chosen->shards != shards; i++) {
        const struct state_file *file = &files[i];
        if (concerns(file, shard, shards) && same_checkpoint(file->id, id) &&
            (!chosen->shards || file->shard * shards <= shard * file->shards))
            *chosen = *file;
    }
    free(files);
    if (!chosen->shards)
        return error_set(err, STATUS_FAILED,
                         "%s has no checkpoint of step %" PRId64 " for shard %d", dir, id.step,
                         shard);
    return STATUS_OK;
}

enum status checkpoint_read(const char *dir, struct checkpoint_id id, int shard, int shards,
                            struct snapshot **out, struct error *err)
{
    struct state_file name;
    enum status status = choose_file(dir, id, shard, shards, &name, err);
    if (status != STATUS_OK)
        return status;
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return error_no_memory(err);
    *snapshot = (struct snapshot){.id = id, .shard = shard, .shards = shards};
    status = assemble(dir, name, snapshot, err);
    if (status == STATUS_OK)
        *out = snapshot;
    else
        snapshot_free(snapshot);
    return status;
}
