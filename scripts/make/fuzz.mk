# libFuzzer targets, one for each tests/fuzz/NAME.c, under ASan and UBSan.
#   make fuzz-NAME FUZZ_SECONDS=300   searches, and keeps what it finds in build/fuzz/
#   make fuzz                         does so for each in turn
#   make fuzz-replay                  only runs the seeds in tests/fuzz/corpus/

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_DIR := $(BUILD)/fuzz
FUZZ_BUILD := BUILD=$(FUZZ_DIR) CC=$(FUZZ_CC) CFLAGS='-O1 -g -fno-omit-frame-pointer \
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all'
FUZZ_RUN = OPENBLAS_NUM_THREADS=1 $(FUZZ_DIR)/fuzzers/$(1) -timeout=20 \
    -artifact_prefix=$(FUZZ_DIR)/$(1)-

.PHONY: fuzz fuzz-replay $(FUZZERS:%=fuzz-%)

$(FUZZERS:%=$(BUILD)/fuzzers/%): $(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.o \
    $(DAEMON) $(WORKER) $(COMMON)
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer $^ $(DAEMON_LIBS) $(WORKER_LIBS) $(COMMON_LIBS) -o $@

fuzz:
	@+for name in $(FUZZERS); do $(REMAKE) fuzz-$$name || exit; done

$(FUZZERS:%=fuzz-%): fuzz-%:
	@+$(REMAKE) -s $(FUZZ_BUILD) $(FUZZ_DIR)/fuzzers/$*
	@mkdir -p $(FUZZ_DIR)/corpus/$*
	$(call FUZZ_RUN,$*) -max_total_time=$(FUZZ_SECONDS) $(FUZZ_DIR)/corpus/$* tests/fuzz/corpus/$*

fuzz-replay:
	@+$(REMAKE) -s $(FUZZ_BUILD) $(FUZZERS:%=$(FUZZ_DIR)/fuzzers/%)
	@for name in $(FUZZERS); do \
	    log=$(FUZZ_DIR)/$$name.log; \
	    $(call FUZZ_RUN,$$name) tests/fuzz/corpus/$$name/* >$$log 2>&1 || { cat $$log; exit 1; }; \
	    echo "fuzz $$name: $$(grep -c '^Executed' $$log) seeds replayed"; \
	done
