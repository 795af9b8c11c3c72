# `make lint` installs what is missing and runs every check; `make lint-tidy` and so on run one.

SOURCE_DIRS := $(wildcard common daemon worker tests scripts config .ci)
sources = $(shell find $(SOURCE_DIRS) -name build -prune -o -type f \( $(1) \) -print | sort)
scripts = $(shell grep -rlIE '^.!.*\b($(1))$$' $(SOURCE_DIRS))
C_SOURCES = $(call sources,-name '*.c')
SHELL_SOURCES = $(sort $(call scripts,sh|bash) $(call sources,-name '*.bash'))
PYTHON_SOURCES = $(sort $(call scripts,python3) $(call sources,-name '*.py'))
TYPED_SOURCES = $(filter-out tests/%,$(PYTHON_SOURCES))
LINTS := $(addprefix lint-,format includes calls shell man python warnings tidy)

.PHONY: lint $(LINTS)

lint:
	@scripts/install-deps build lint
	@+$(REMAKE) -s --keep-going --output-sync $(LINTS)

lint-format:
	clang-format --dry-run --Werror $(call sources,-name '*.[ch]')

lint-includes:
	scripts/check-includes

# After the warnings' objects, which it reads.
lint-calls: lint-warnings
	scripts/check-calls $(patsubst %.c,$(BUILD)/strict/obj/%.o,$(filter daemon/%,$(C_SOURCES)))

lint-shell:
	shellcheck $(SHELL_SOURCES)

# Not the level "style", which wants every page that is referred to installed.
lint-man:
	mandoc -Tlint -Wwarning man/*.[1-8]

lint-python:
	$(if $(PYTHON_SOURCES),flake8 --max-line-length 100 $(PYTHON_SOURCES))
	$(if $(TYPED_SOURCES),mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy \
	    $(TYPED_SOURCES))

# These include psd.h as an installed program does.
$(foreach source,config/examples/% tests/cluster/clients/%,\
    $(BUILD)/obj/$(source).o $(BUILD)/tidy/$(source).ok): SOURCE_FLAGS += -Icommon/client

lint-warnings:
	@+$(REMAKE) -s BUILD=$(BUILD)/strict CFLAGS='$(CFLAGS) -Werror' \
	    $(C_SOURCES:%.c=$(BUILD)/strict/obj/%.o)

lint-tidy:
	@+$(REMAKE) -s --keep-going $(C_SOURCES:%.c=$(BUILD)/tidy/%.ok)

$(BUILD)/tidy/%.ok: %.c $(wildcard common/*/*.h daemon/*.h daemon/*/*.h daemon/*/*/*.h \
    worker/*.h worker/*/*.h \
    tests/*/*.h tests/*/*/*.h) .clang-tidy
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(SOURCE_FLAGS) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@mv $@.log $@
