# make chaos   kills, freezes and restarts real processes; RUNS runs, from SEED (default: random)
# make soak    checks that memory and descriptors stay flat over long runs

RUNS ?= 200

.PHONY: chaos soak

chaos: all
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) tests/cluster/chaos.py --runs $(RUNS) \
	    $(if $(SEED),--seed $(SEED))

soak: all
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) tests/cluster/soak.py
