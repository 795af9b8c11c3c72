# Criterion tests: one program for each folder of tests/unit. `make unit-wire` runs one.

UNIT_SUITES := $(notdir $(patsubst %/,%,$(wildcard tests/unit/*/)))
SANITIZE := BUILD=$(BUILD)/sanitize \
    CFLAGS='-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer'

.PHONY: unit unit-sanitized $(UNIT_SUITES:%=unit-%)
unit: $(UNIT_SUITES:%=unit-%)

unit-sanitized:
	@+$(REMAKE) -s $(SANITIZE) unit

# Criterion exits 0 when no test ran, and when a test leaks unless ASan aborts.
define unit_suite
$(BUILD)/tests/$(1): $(call objects,tests/unit/$(1)/*.c) $(CTL) $(DAEMON) $(WORKER) $(COMMON)
	@mkdir -p $$(@D)
	$$(LINK) $$^ $$(UNIT_LDFLAGS_$(1)) $$(call libs,criterion) $$(DAEMON_LIBS) $$(WORKER_LIBS) \
	    $$(COMMON_LIBS) -o $$@

unit-$(1): $(BUILD)/tests/$(1)
	@ASAN_OPTIONS=abort_on_error=1 OPENBLAS_NUM_THREADS=1 timeout 600 $$< -j1 >$$<.log 2>&1; \
	    status=$$$$?; echo "$$<:"; cat $$<.log; \
	    [ $$$$status = 0 ] && grep -q 'Tested: [1-9]' $$<.log
endef
$(foreach suite,$(UNIT_SUITES),$(eval $(call unit_suite,$(suite))))
