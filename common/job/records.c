#include "common/job/records.h"

#include <stdlib.h>

void record_part_free(struct record_part *part)
{
    for (size_t i = 0; part && i < part->run_count; i++)
        free(part->runs[i].records);
    free(part);
}
