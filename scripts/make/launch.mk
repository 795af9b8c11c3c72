# The launcher's archive comes last among the prerequisites, so what it needs must follow again.
$(BUILD)/tests/launch: $(LAUNCH)
UNIT_LDFLAGS_launch = $(COMMON)
