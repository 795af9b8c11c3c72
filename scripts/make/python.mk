# make wheel        the Python package psd_client with libpsd inside, in build/
# make test-torch   only the tests that need PyTorch; PYTHON names an interpreter that has it

.PHONY: wheel test-torch

wheel: $(BUILD)/$(SONAME)
	+PSD_BUILD=$(BUILD) $(PYTHON) -m pip wheel --no-build-isolation --no-deps --no-index \
	    --wheel-dir $(BUILD) ./worker/python

test-torch: all
	@$(PYTHON) -c 'import torch, safetensors'
	PSD_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -rs tests/cluster/test_python_torch.py \
	    tests/cluster/test_torchrun.py $(PYTEST_FLAGS)

# These programs include psd.h as it is installed.
$(foreach dir,config/examples tests/cluster/clients,$(BUILD)/strict/obj/$(dir)/%.o \
    $(BUILD)/tidy/$(dir)/%.ok): SOURCE_FLAGS += -Icommon/client
