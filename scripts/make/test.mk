# `make test` installs what is missing and runs every test. Other files in this folder add theirs
# with `TEST_TARGETS += name`.

.PHONY: test cluster-tests

# One target at a time, so that no test competes with a compiler. A failure does not hide the rest.
test:
	@scripts/install-deps build demo test fuzz
	@+$(REMAKE) -s all
	@+failed=; \
	for target in unit unit-sanitized fuzz-replay cluster-tests $(TEST_TARGETS); do \
	    echo "== make $$target"; \
	    $(REMAKE) -s $$target || failed="$$failed $$target"; \
	done; \
	[ -z "$$failed" ] || { echo "failed:$$failed" >&2; exit 1; }

cluster-tests: all
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -rs tests/cluster $(PYTEST_FLAGS)
