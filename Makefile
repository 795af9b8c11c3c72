# make                builds the programs and the library into build/; installs nothing
# make demo           trains Fashion-MNIST
# make demo-ratings   trains a recommender on MovieLens ratings
# make test           runs the tests
# make lint           runs the formatter's check and the linters
# Further targets are in scripts/make/.

BUILD ?= build
CFLAGS ?= -O3 -g
PKG_CONFIG ?= pkg-config
PYTHON ?= /usr/bin/python3
VERSION := $(shell sed -n 's/.*PSD_RELEASE "\(.*\)"/\1/p' common/base/version.h)
SONAME := libpsd.so.0

found = $(shell $(PKG_CONFIG) --exists $(1) 2>/dev/null && echo $(1))
libs = $(shell $(PKG_CONFIG) --libs $(1))

# Optional: `make SYSTEMD= MICROHTTPD=` builds without them.
SYSTEMD ?= $(call found,libsystemd)
MICROHTTPD ?= $(call found,libmicrohttpd)
COMMON_PACKAGES := $(or $(call found,msgpack-c),msgpack) yaml-0.1 jansson libxxhash gnutls
DAEMON_PACKAGES := libuv sqlite3 $(SYSTEMD) $(MICROHTTPD)
WORKER_PACKAGES := openblas sleef zlib libdeflate libutf8proc
PACKAGE_FLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags \
    $(COMMON_PACKAGES) $(DAEMON_PACKAGES) $(WORKER_PACKAGES) 2>/dev/null))

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla \
    -Wundef -Wno-format-nonliteral
SOURCE_FLAGS := -std=c11 -D_GNU_SOURCE -I. $(PACKAGE_FLAGS) $(WARNINGS) \
    $(if $(SYSTEMD),-DHAVE_SYSTEMD) $(if $(MICROHTTPD),-DHAVE_MICROHTTPD)
# No contraction, so that a vector body and its tail round alike. The other two let loops with
# square roots and comparisons vectorise, and change no result.
FLOAT_FLAGS := -ffp-contract=off -fno-math-errno -fno-trapping-math
COMPILE = $(CC) $(SOURCE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(FLOAT_FLAGS) -pthread -fPIC \
    -fvisibility=hidden -MMD -MP
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -Wl,--as-needed
COMMON_LIBS = $(call libs,$(COMMON_PACKAGES)) -lm
DAEMON_LIBS = $(call libs,$(DAEMON_PACKAGES))
WORKER_LIBS = $(call libs,$(WORKER_PACKAGES))

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out %/main.c,$(wildcard $(1))))
CORE_SOURCES := daemon/core/*.c daemon/core/*/*.c daemon/core/*/*/*.c
COMMON := $(BUILD)/obj/common.a
DAEMON := $(BUILD)/obj/daemon.a
WORKER := $(BUILD)/obj/worker.a
CTL := $(BUILD)/obj/ctl.a
LAUNCH := $(BUILD)/obj/launch.a

.PHONY: all clean demo demo-ratings
.DELETE_ON_ERROR:
all: $(addprefix $(BUILD)/,psd psd-worker psctl psd-launch libpsd.so)

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(COMMON): $(call objects,common/*/*.c)
$(DAEMON): $(call objects,daemon/*.c daemon/host/*.c $(CORE_SOURCES))
$(WORKER): $(call objects,worker/*.c worker/nn/*.c worker/data/*.c)
$(CTL): $(call objects,daemon/ctl/*.c)
$(LAUNCH): $(call objects,daemon/launch/*.c)
$(BUILD)/obj/%.a:
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/psd: $(BUILD)/obj/daemon/main.o $(DAEMON) $(COMMON)
	$(LINK) $^ $(DAEMON_LIBS) $(COMMON_LIBS) -o $@

$(BUILD)/psd-worker: $(BUILD)/obj/worker/main.o $(WORKER) $(COMMON)
	$(LINK) $^ $(WORKER_LIBS) $(COMMON_LIBS) -o $@

$(BUILD)/psctl: $(BUILD)/obj/daemon/ctl/main.o $(CTL) $(DAEMON) $(COMMON)
	$(LINK) $^ $(call libs,sqlite3) $(COMMON_LIBS) -o $@

$(BUILD)/psd-launch: $(BUILD)/obj/daemon/launch/main.o $(LAUNCH) $(COMMON)
	$(LINK) $^ $(DAEMON_LIBS) $(COMMON_LIBS) -o $@

$(BUILD)/$(SONAME): $(call objects,common/client/*.c) $(COMMON)
	$(LINK) -shared -Wl,-soname,$(SONAME) $^ $(COMMON_LIBS) -o $@

$(BUILD)/libpsd.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# Flags come from pkg-config when make starts, so whatever installs packages runs make afresh.
REMAKE = $(MAKE) --no-print-directory $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

demo:
	@scripts/install-deps build demo
	@+$(REMAKE) -s all
	$(BUILD)/psd-launch -c config/fashion.yaml --run-dir $(BUILD)/demo --fresh

RATINGS := $(BUILD)/ratings/ratings.csv
$(RATINGS):
	@scripts/install-deps --unpack $(@D) ratings
	$(PYTHON) scripts/ratings-csv $(@D) >$@

demo-ratings:
	@scripts/install-deps build python
	@+$(REMAKE) -s all $(RATINGS)
	$(BUILD)/psd-launch -c config/ratings.yaml --set data.train=$(RATINGS) \
	    --run-dir $(BUILD)/ratings --fresh

clean:
	rm -rf $(BUILD)

include $(wildcard scripts/make/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
