/* IDX files. The magic is put back, so that no run is spent on other formats. */
#include "tests/fuzz/data_job.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (size >= 2)
        run_data_job("\0\0", 2, bytes + 2, size - 2);
    return 0;
}
