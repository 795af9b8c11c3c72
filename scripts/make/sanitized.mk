# Real jobs under the sanitizers.
#   make sweep [SEED=1] [JOBS=40]   small jobs of odd shapes, under ASan and UBSan
#   make races                      every thread of psd and libpsd, under ThreadSanitizer

TEST_TARGETS += sweep races
SANITIZED_PROGRAMS := psd psd-worker psctl
SANITIZE_THREADS := BUILD=$(BUILD)/threads CFLAGS='-O1 -g1 -fsanitize=thread'

.PHONY: sweep races

sweep:
	@+$(REMAKE) -s $(SANITIZE) $(SANITIZED_PROGRAMS:%=$(BUILD)/sanitize/%)
	PSD_BUILD=$(abspath $(BUILD))/sanitize SWEEP_SEED=$(SEED) SWEEP_JOBS=$(JOBS) \
	    $(PYTHON) -m pytest -rs tests/cluster/sweep.py $(PYTEST_FLAGS)

races:
	@+$(REMAKE) -s $(SANITIZE_THREADS) \
	    $(addprefix $(BUILD)/threads/,$(SANITIZED_PROGRAMS) unlocked/psd unlocked/psd-worker)
	PSD_BUILD=$(abspath $(BUILD))/threads $(PYTHON) -m pytest -rs tests/cluster/races.py \
	    $(PYTEST_FLAGS)

# The same programs with planted races, which races.py must find.
UNLOCKED := $(BUILD)/obj/tests/cluster/unlocked.o

$(BUILD)/unlocked/psd: $(UNLOCKED) $(BUILD)/obj/daemon/main.o $(DAEMON) $(COMMON)
	@mkdir -p $(@D)
	$(LINK) $^ $(DAEMON_LIBS) $(COMMON_LIBS) -o $@

$(BUILD)/unlocked/psd-worker: $(UNLOCKED) $(BUILD)/obj/worker/main.o $(WORKER) $(COMMON)
	@mkdir -p $(@D)
	$(LINK) $^ $(WORKER_LIBS) $(COMMON_LIBS) -o $@
