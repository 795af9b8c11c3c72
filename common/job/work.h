/* The kinds of work that the lead hands out in slots. */
#ifndef PSD_JOB_WORK_H
#define PSD_JOB_WORK_H

#include "common/job/declaration.h"

/* The step that uploads the first values. It is handed out, pushed and closed like any other. */
#define STEP_INIT (-1)

enum work_kind { WORK_TRAIN, WORK_VALIDATION, WORK_TEST, WORK_INIT };

/* What an evaluation finds in a slot, beyond its loss and metric. */
struct findings {
    const double *means; /* As many as were declared, or NULL. */
    int64_t only_class;  /* From 1: the class that every row was given. Else 0. */
    const void *ranking; /* From ranking_encode, for two classes. Else of no size. */
    size_t ranking_size;
};

static inline enum data_set data_set_of(enum work_kind kind)
{
    return kind == WORK_VALIDATION ? SET_VALIDATION : kind == WORK_TEST ? SET_TEST : SET_TRAIN;
}

#endif
