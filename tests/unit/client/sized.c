#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/client/psd.h"
#include "common/client/sized.h"

struct future_model {
    psd_model today;
    size_t added;
};

Test(sized, a_library_whose_structure_has_grown_takes_the_released_one)
{
    struct sized_type grown = sized_model;
    grown.size = sizeof(struct future_model);
    psd_model model = PSD_MODEL_INIT;
    model.size = sized_model.first_size;
    model.untrained_count = 3;
    void *exact = memcpy(malloc(model.size), &model, model.size); /* For ASan to guard. */
    struct future_model copy = {.added = 9};
    struct error err;
    cr_expect_eq(sized_copy(&grown, &copy, exact, &err), STATUS_OK);
    cr_expect_eq(copy.today.untrained_count, 3);
    cr_expect_eq(copy.added, 0);
    free(exact);
}

Test(sized, a_newer_program_is_refused_only_if_it_sets_a_new_member)
{
    struct future_model *model = calloc(1, sizeof *model);
    model->today.size = sizeof *model;
    model->today.variable_count = 2;
    psd_model copy;
    struct error err;
    cr_expect_eq(sized_copy(&sized_model, &copy, model, &err), STATUS_OK);
    cr_expect_eq(copy.variable_count, 2);
    model->added = 1;
    cr_expect_eq(sized_copy(&sized_model, &copy, model, &err), STATUS_INVALID);
    cr_expect(strstr(err.text, "use a newer one"), "%s", err.text);
    free(model);
}

Test(sized, a_size_that_no_release_has_is_refused)
{
    size_t sizes[] = {0, sized_options.first_size - 1, SIZE_MAX};
    for (size_t i = 0; i < 3; i++) {
        psd_options options = {.size = sizes[i]}, copy;
        struct error err;
        cr_expect_eq(sized_copy(&sized_options, &copy, &options, &err), STATUS_INVALID);
        cr_expect_str_eq(err.text, "psd_options must start from PSD_OPTIONS_INIT");
    }
}
