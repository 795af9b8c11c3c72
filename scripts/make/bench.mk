# make bench        measures psd beside its peers; see psd-performance(7)
#     CASES=main,tiny  TRIALS=shm,gemm  REPEATS=5  PEERS=no  SMOKE=yes  RESULTS=DIR  BENCH_FLAGS=...
# make bench-text   prints the saved results again
# make bench-mdoc   prints them as tables for the manual

BENCH = PYTHONPATH=scripts $(PYTHON) -m bench --build $(BUILD) \
    $(if $(CASES),--cases '$(CASES)') $(if $(TRIALS),--trials '$(TRIALS)') \
    $(if $(REPEATS),--repeats $(REPEATS)) $(if $(filter no 0,$(PEERS)),--no-peers) \
    $(if $(filter-out no 0,$(SMOKE)),--smoke) $(if $(RESULTS),--results '$(RESULTS)') $(BENCH_FLAGS)

.PHONY: bench bench-programs bench-text bench-mdoc

bench:
	@scripts/install-deps build bench
	@+$(REMAKE) -s bench-programs
	@$(BENCH)

bench-text bench-mdoc:
	@$(BENCH) --show $(@:bench-%=%)

bench-programs: all $(addprefix $(BUILD)/bench/,gemm light-worker rows-worker)

$(BUILD)/bench/gemm: $(BUILD)/obj/scripts/bench/native/gemm.o $(COMMON)
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,openblas) $(COMMON_LIBS) -o $@

$(BUILD)/bench/light-worker $(BUILD)/bench/rows-worker: $(BUILD)/bench/%-worker: \
    $(BUILD)/obj/scripts/bench/native/%_worker.o $(COMMON)
	@mkdir -p $(@D)
	$(LINK) $^ $(COMMON_LIBS) -o $@
