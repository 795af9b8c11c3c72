# `make test` installs what is missing and runs every test but those of `make test-torch`. Other
# files in this folder add theirs with `TEST_TARGETS += name`.
# `make test-deb`, `test-systemd`, `test-slurm` and `test-mpi` run on demand, as root. They install
# psd, Slurm and Open MPI only in a throwaway copy of this host.

SYSTEM_TESTS := test-deb test-systemd test-slurm test-mpi

.PHONY: test cluster-tests $(SYSTEM_TESTS)

# One target at a time, so that no test competes with a compiler. A failure does not hide the rest.
test:
	@scripts/install-deps build demo test fuzz
	@+$(REMAKE) -s all
	@+$(REMAKE) -s $(RATINGS) || echo 'without the ratings, their test is skipped' >&2
	@+failed=; \
	for target in unit unit-sanitized fuzz-replay cluster-tests $(TEST_TARGETS); do \
	    echo "== make $$target"; \
	    $(REMAKE) -s $$target || failed="$$failed $$target"; \
	done; \
	[ -z "$$failed" ] || { echo "failed:$$failed" >&2; exit 1; }

# Two files at a time, as much of a test is waiting. A file's tests may share a job.
cluster-tests: all
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -rs -n 2 --dist loadfile tests/cluster \
	    $(TORCH_TESTS:%=--ignore=%) $(PYTEST_FLAGS)

test-deb: NEEDS := demo
test-systemd: NEEDS := systemd
test-slurm: NEEDS := --download $(BUILD)/downloads/slurm slurm
test-mpi: NEEDS := --download $(BUILD)/downloads/mpi mpi
$(SYSTEM_TESTS): test-%: deb
	@scripts/install-deps system
	@scripts/install-deps $(NEEDS)
	PSD_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests/cluster $(PYTHON) -m pytest -rs \
	    tests/system/test_$*.py $(PYTEST_FLAGS)
