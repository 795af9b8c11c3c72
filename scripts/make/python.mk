# make wheel        the Python package psd_client with libpsd inside, in build/
# make test-torch   the tests that need PyTorch, which `make test` leaves out. It installs the
#                   system's PyTorch unless PYTHON, the interpreter, has one

TORCH_TESTS := $(wildcard tests/cluster/test_*torch*.py)

.PHONY: wheel test-torch

wheel: $(BUILD)/$(SONAME)
	+PSD_BUILD=$(BUILD) $(PYTHON) -m pip wheel --no-build-isolation --no-deps --no-index \
	    --wheel-dir $(BUILD) ./worker/python

test-torch:
	@scripts/install-deps build demo test
	@$(PYTHON) -c 'import torch' 2>/dev/null || \
	    { scripts/install-deps torch && $(PYTHON) -c 'import torch'; }
	@+$(REMAKE) -s all
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -rs $(TORCH_TESTS) $(PYTEST_FLAGS)

# These programs include psd.h as it is installed.
$(foreach dir,config/examples tests/cluster/clients,$(BUILD)/strict/obj/$(dir)/%.o \
    $(BUILD)/tidy/$(dir)/%.ok): SOURCE_FLAGS += -Icommon/client
