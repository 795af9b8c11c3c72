/* Tables, in any encoding. */
#include "tests/fuzz/data_job.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    run_data_job("", 0, bytes, size);
    return 0;
}
