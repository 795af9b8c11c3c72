# The deterministic simulator.
#   make sim [SEED=1] [SCHEDULES=15000]   with SCHEDULES=1 it traces that seed
#   make sim-long                         a million schedules from a random seed
#   make sim-mutants                      plants bugs in a scratch copy; each must be caught

SCHEDULES ?= 15000
TEST_TARGETS += sim sim-sanitized

.PHONY: sim sim-sanitized sim-long sim-mutants

# Some thresholds are lowered, so that tiny models get many chunks, pieces, blocks and parts.
SIM_SCALED := common/job/layout.o common/job/tables.o common/client/core_push.o \
    daemon/core/shard/rows/record_map.o daemon/core/shard/rows/deltas.o \
    daemon/core/shard/rows/scans.o daemon/core/shard/saving.o
$(BUILD)/obj/scaled/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -DLAYOUT_CHUNK_MIN=16 -DLAYOUT_TURN=2 -DEARLY_PUSH_MIN=8 -DPIECE_BYTES_SENT=80 \
	    -DBLOCK_BYTES_MIN=256 -DPART_BYTES=400 -DTURN_BYTES=100 -DAWAIT_UPDATE_US=1000 -c $< -o $@

$(BUILD)/tests/sim: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/sim/*.c)) \
        $(SIM_SCALED:%=$(BUILD)/obj/scaled/%) \
        $(filter-out $(SIM_SCALED:%=$(BUILD)/obj/%),$(call objects,$(CORE_SOURCES))) $(COMMON)
	@mkdir -p $(@D)
	$(LINK) $^ $(COMMON_LIBS) -o $@

sim: $(BUILD)/tests/sim
	ASAN_OPTIONS=abort_on_error=1 $< $(or $(SEED),1) $(SCHEDULES)

sim-sanitized:
	@+$(REMAKE) -s $(SANITIZE) sim SEED=1000001 SCHEDULES=1000

sim-long: $(BUILD)/tests/sim
	$< $(or $(SEED),$$(od -An -N4 -tu4 /dev/urandom)) 1000000

sim-mutants:
	$(PYTHON) tests/sim/mutants.py
