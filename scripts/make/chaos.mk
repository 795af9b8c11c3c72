# make chaos   kills, freezes and restarts real processes; RUNS runs, from SEED (default: random)
#     EMBEDDINGS=yes or no: only jobs with embedding tables, or only those without
# make soak    checks that memory and descriptors stay flat over long runs

RUNS ?= 200

.PHONY: chaos soak

chaos: all
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) tests/cluster/chaos.py --runs $(RUNS) \
	    $(if $(SEED),--seed $(SEED)) $(if $(EMBEDDINGS),--embeddings $(EMBEDDINGS))

soak: all
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) tests/cluster/soak.py
