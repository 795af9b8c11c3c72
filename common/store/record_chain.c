#include "common/store/record_chain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define LINKS_MIN 3  /* A shorter chain is not worth a new base. */
#define LINKS_MAX 16 /* A longer one is shortened, even if its base stays. */

/* A file of a listing, while chains are traced. */
struct node {
    const struct state_file *file;
    int copies;
    bool is_traced, is_needed;
    bool is_rooted;    /* It is a base, or its parents lead to one. */
    struct node *next; /* Its parent's best file, if there is any. */
};

struct graph {
    struct node *nodes;
    size_t count;
};

static bool is_records(const struct state_file *file)
{
    return file->kind == STATE_RECORDS && !file->suffix[0];
}

static bool same_place(const struct state_file *a, const struct state_file *b)
{
    return a->shard == b->shard && a->shards == b->shards;
}

static struct node *node_of(const struct graph *graph, const struct state_file *file)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct state_file *other = graph->nodes[i].file;
        if (same_checkpoint(other->id, file->id) && same_checkpoint(other->parent, file->parent))
            return &graph->nodes[i];
    }
    return NULL;
}

/* Of the files of the same shard as `place`, with a node for both copies. */
static bool graph_init(struct graph *graph, const struct state_file *files, size_t count,
                       const struct state_file *place)
{
    *graph = (struct graph){.nodes = calloc(count + 1, sizeof *graph->nodes)};
    for (size_t i = 0; graph->nodes && i < count; i++) {
        if (!is_records(&files[i]) || !same_place(&files[i], place))
            continue;
        struct node *node = node_of(graph, &files[i]);
        if (!node)
            *(node = &graph->nodes[graph->count++]) = (struct node){.file = &files[i]};
        node->copies++;
    }
    return graph->nodes != NULL;
}

/* A compaction's file replaces what it merged only once it has both copies. */
static bool is_better(const struct node *a, const struct node *b)
{
    struct checkpoint_id ours = a->file->parent, theirs = b->file->parent;
    if (a->is_rooted != b->is_rooted)
        return a->is_rooted;
    if (a->copies != b->copies)
        return a->copies > b->copies;
    return ours.step != theirs.step ? ours.step < theirs.step : ours.generation < theirs.generation;
}

/* The best file of a checkpoint, or NULL. Names that run in a circle are never rooted. */
static struct node *trace(struct graph *graph, struct checkpoint_id id)
{
    struct node *best = NULL;
    for (struct node *node = graph->nodes; node < graph->nodes + graph->count; node++) {
        if (!same_checkpoint(node->file->id, id))
            continue;
        if (!node->is_traced) {
            bool is_base = node->file->parent.generation == 0;
            node->is_traced = true;
            node->next = is_base ? NULL : trace(graph, node->file->parent);
            node->is_rooted = is_base || (node->next && node->next->is_rooted);
        }
        if (!best || is_better(node, best))
            best = node;
    }
    return best;
}

/* Marks a chain as needed, and returns the checkpoint at which it ends. */
static struct checkpoint_id mark(struct node *node, struct checkpoint_id id)
{
    for (; node && !node->is_needed; node = node->next) {
        node->is_needed = true;
        id = node->file->parent;
    }
    return id;
}

static enum status append(const char *dir, const struct node *node, size_t most,
                          struct record_chain *chain, struct error *err)
{
    struct chain_link *links = realloc(chain->links, (chain->count + most + 1) * sizeof *links);
    if (!links)
        return error_no_memory(err);
    for (chain->links = links; node; node = node->next) {
        char path[PATH_MAX];
        struct stat info;
        if (state_file_path(dir, node->file, path, err) != STATUS_OK)
            return STATUS_FAILED;
        links[chain->count++] = (struct chain_link){
            *node->file, node->copies, stat(path, &info) == 0 ? (uint64_t)info.st_size : 0};
    }
    return STATUS_OK;
}

enum status record_chain_find(const char *dir, const struct state_file *files, size_t count,
                              const struct state_file *head, struct record_chain *chain,
                              struct error *err)
{
    struct graph graph;
    if (!graph_init(&graph, files, count, head))
        return error_no_memory(err);
    struct node *node = trace(&graph, head->id);
    enum status status = STATUS_FAILED;
    if (node && node->is_rooted)
        status = append(dir, node, graph.count, chain, err);
    else
        error_record(err, status, "%s lacks the rows that shard %d of %d stored at step %" PRId64,
                     dir, head->shard, head->shards, mark(node, head->id).step);
    free(graph.nodes);
    return status;
}

/* Sets `is_needless` for the files of one shard. Whatever lies behind a gap in a kept chain
 * stays, as the missing file may be put back. */
static bool find_needless(const struct state_file *files, size_t count,
                          const struct state_file *place, const struct checkpoint_id *keep,
                          size_t keep_count, bool *is_needless)
{
    struct graph graph;
    if (!graph_init(&graph, files, count, place))
        return false;
    int64_t gap = -1;
    for (size_t i = 0; i < keep_count; i++) {
        struct node *node = trace(&graph, keep[i]);
        bool is_new = node && !node->is_needed;
        int64_t end = mark(node, keep[i]).step;
        if (is_new && !node->is_rooted && end > gap)
            gap = end;
    }
    for (size_t i = 0; i < count; i++)
        if (is_records(&files[i]) && same_place(&files[i], place))
            is_needless[i] = files[i].id.step > gap && !node_of(&graph, &files[i])->is_needed;
    free(graph.nodes);
    return true;
}

static bool is_first_of_its_shard(const struct state_file *files, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (is_records(&files[i]) && same_place(&files[i], &files[index]))
            return false;
    return true;
}

enum status record_chain_prune(const char *dir, int shard, int shards,
                               const struct checkpoint_id *keep, size_t keep_count,
                               struct error *err)
{
    struct state_file *files;
    size_t count;
    enum status status = state_files_list(dir, &files, &count, err);
    if (status != STATUS_OK)
        return status;
    bool *is_needless = calloc(count + 1, sizeof *is_needless), ok = is_needless != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        const struct state_file *file = &files[i];
        if (file->kind != STATE_RECORDS || (file->shards == shards && file->shard != shard))
            continue;
        if (file->suffix[0]) /* No psd may be left to remove another layout's. */
            is_needless[i] = file->shards != shards;
        else if (is_first_of_its_shard(files, i))
            ok = find_needless(files, count, file, keep, keep_count, is_needless);
        if (is_needless[i] && state_file_remove(dir, file, err) != STATUS_OK)
            status = STATUS_FAILED; /* The rest must still go. */
    }
    free(is_needless);
    free(files);
    return ok ? status : error_no_memory(err);
}

/* A link is merged only with newer ones that together are as large. So a base is rewritten once
 * for as many bytes of changes as it holds, and a change a logarithmic number of times. */
size_t record_chain_due(const struct record_chain *chain, bool is_damaged)
{
    size_t due = 0;
    uint64_t newer = 0;
    for (size_t i = 0; i < chain->count; i++) {
        is_damaged |= chain->links[i].copies < STATE_COPIES;
        if (i > 0 && newer >= chain->links[i].bytes)
            due = i + 1;
        newer += chain->links[i].bytes;
    }
    if (is_damaged && chain->count > 1)
        return chain->count;
    return chain->count >= (due == chain->count ? LINKS_MIN : LINKS_MAX) ? due : 0;
}
