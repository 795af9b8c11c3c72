"""The rate that a job would have if its matrix products were all that it did."""

from contextlib import ExitStack

from bench.case import Bench, Sample
from bench.frameworks import pinned
from bench.machine import cpu_is
from bench.process import Process
from bench.workload import Workload


def run_copies(bench: Bench, work: Workload, learnt: int, variables: dict[str, str]) -> Sample:
    command = [bench.build / "bench" / "gemm", bench.size(1000, 50), work.batch // work.workers,
               learnt, *work.layers]
    with ExitStack() as stack:
        copies = [stack.enter_context(Process("gemm", [*pinned(index), *map(str, command)],
                                              {"OPENBLAS_NUM_THREADS": "1", **variables}))
                  for index in range(work.workers)]
        results = [copy.result() for copy in copies]
    return Sample({"rate": min(result["rate"] for result in results)},
                  versions={"OpenBLAS": results[0]["blas"]})


def gemm_ceiling(bench: Bench, work: Workload, learnt: int = 0) -> Sample:
    """Runs a copy for each worker at once, on the kernel that psd-worker would choose.

    `learnt` is the number of inputs that need a gradient.
    """
    sample = run_copies(bench, work, learnt, {})
    if "Prescott" in sample.versions["OpenBLAS"] and cpu_is("avx2"):
        return run_copies(bench, work, learnt, {"OPENBLAS_CORETYPE": "Haswell"})
    return sample
