# `make test-full` is `make test` with the long forms of the cluster tests: every launch order,
# 8,000 adds across kills of psd, and the tuned Fashion-MNIST job.

.PHONY: test-full

test-full:
	@+PSD_TEST_FULL=1 $(REMAKE) test
