/* What lies behind a `psd *`. psd.c opens it, and training.c serves the training calls. */
#ifndef PSD_CLIENT_HANDLE_H
#define PSD_CLIENT_HANDLE_H

#include "common/client/control.h"
#include "common/client/embed.h"
#include "common/client/session.h"
#include "common/job/ranking.h"

/* A slot's row numbers. */
struct row_list {
    int64_t *numbers;
    size_t capacity;
    struct work of; /* The work that it was last filled for. */
};

struct psd {
    const struct config *config; /* NULL if opening failed. */
    struct config *own_config;
    struct key *key;
    psd_options callbacks;
    int task;
    struct error task_error; /* Why there is no task; only training and psd_done need one. */
    struct error error;
    char error_text[2 * ERROR_TEXT_MAX];

    struct control *control;
    struct session *session; /* NULL until psd_join. */
    bool offered, declaring, declared;
    bool prefetches; /* From psd_promise_prefetch. */
    psd_quit *quit;  /* From psd_on_overstay. */
    void *quit_context;

    psd_slot slot;
    bool holds_slot;
    const struct declaration *declaration; /* The core's, once psd_declare has begun. */
    struct findings findings; /* Of the slot that is held. They point into the next two. */
    double means[MEANS_MAX];
    struct ranking *ranking;
    struct row_list rows, previewed_rows;
    psd_slot previewed;
    psd_progress progress;
};

/* Makes `status` the call's result, and handle->error's text the one that psd_error gives. */
psd_status handle_result(psd *handle, enum status status);

/* Whether the handle is open and, if the call needs that, knows its task. */
psd_status handle_check(psd *handle, bool needs_task);

#define handle_misuse(handle, ...) \
    handle_result(handle, error_set(&(handle)->error, STATUS_INVALID, __VA_ARGS__))

/* The application's model as a checked declaration, which the caller owns, and its tables' first
 * rows. */
enum status declare_model(const struct config *config, const psd_model *model,
                          struct declaration **out, struct first_rows first_rows[TABLES_MAX],
                          struct error *err);

#endif
