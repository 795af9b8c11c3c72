/* .npy files. The magic is put back, so that no run is spent on other formats. */
#include "tests/fuzz/data_job.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (size >= 6)
        run_data_job("\x93NUMPY", 6, bytes + 6, size - 6);
    return 0;
}
