# make install, uninstall   with PREFIX and DESTDIR
# make dist                 the committed sources, as build/psd-VERSION.tar.gz
# make deb                  the Debian package psd-cluster, in build/

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
EXAMPLEDIR = $(DATADIR)/psd/examples
COMPLETIONDIR = $(DATADIR)/bash-completion/completions

LIBRARY := libpsd.so.$(VERSION)
USER_PROGRAMS := psd-worker psctl psd-launch
SERVICES := psd.service psd@.service psd-worker@.service
# Before version 251, systemd cannot start a unit that names a folder as a credential.
SYSTEMD_VERSION ?= $(shell $(PKG_CONFIG) --modversion libsystemd 2>/dev/null | grep -o '^[0-9]*')
UNIT_ENDINGS = config/systemd/sandbox.conf \
    $(shell [ "$(or $(SYSTEMD_VERSION),251)" -lt 251 ] || echo config/systemd/keys.conf)
MAN_PAGES := $(notdir $(wildcard man/*.[1-8]))
EXAMPLES := $(filter-out %/__pycache__,$(wildcard config/*.yaml config/tiny.csv config/examples/*))
EXAMPLES += scripts/start-cluster
SCRIPT_PATTERNS := %.sh %.sbatch scripts/%
FILL_IN = sed $(foreach name,PREFIX BINDIR SBINDIR LIBDIR INCLUDEDIR VERSION, \
    -e 's|@$(name)@|$($(name))|g')
# $(call put,PATH) installs its standard input.
put = (file="$(DESTDIR)$(1)" && install -D -m 644 /dev/null "$$file" && cat >"$$file")
# Only root can refresh the loader's cache, and a staged tree has none.
REFRESH_LOADER = $(if $(DESTDIR),,[ "$$(id -u)" != 0 ] || PATH="$$PATH:/sbin" ldconfig)

.PHONY: install uninstall dist deb

install: all
	install -D -t "$(DESTDIR)$(SBINDIR)" $(BUILD)/psd
	install -D -t "$(DESTDIR)$(BINDIR)" $(USER_PROGRAMS:%=$(BUILD)/%)
	install -D -m 644 $(BUILD)/$(SONAME) "$(DESTDIR)$(LIBDIR)/$(LIBRARY)"
	ln -sf $(LIBRARY) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libpsd.so"
	install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" common/client/psd.h
	@$(FILL_IN) scripts/packaging/psd.pc.in | $(call put,$(LIBDIR)/pkgconfig/psd.pc)
	@for page in $(MAN_PAGES); do \
	    $(call put,$(MANDIR)/man$${page##*.}/$$page) <man/$$page || exit; \
	done
	@for unit in $(SERVICES); do \
	    $(FILL_IN) config/systemd/$$unit.in $(UNIT_ENDINGS) | \
	        $(call put,$(UNITDIR)/$$unit) || exit; \
	done
	install -D -m 644 -t "$(DESTDIR)$(UNITDIR)" config/systemd/psd.socket
	install -D -m 644 config/systemd/sysusers.conf "$(DESTDIR)$(SYSUSERSDIR)/psd-cluster.conf"
	install -D -m 644 -t "$(DESTDIR)$(EXAMPLEDIR)" $(filter-out $(SCRIPT_PATTERNS),$(EXAMPLES))
	install -t "$(DESTDIR)$(EXAMPLEDIR)" $(filter $(SCRIPT_PATTERNS),$(EXAMPLES))
	@for program in $(USER_PROGRAMS); do \
	    $(call put,$(COMPLETIONDIR)/$$program) <scripts/packaging/completion.bash || exit; \
	done
	$(REFRESH_LOADER)

uninstall:
	rm -f "$(DESTDIR)$(SBINDIR)/psd" "$(DESTDIR)$(INCLUDEDIR)/psd.h" \
	    "$(DESTDIR)$(SYSUSERSDIR)/psd-cluster.conf" \
	    $(foreach f,$(USER_PROGRAMS),"$(DESTDIR)$(BINDIR)/$f" "$(DESTDIR)$(COMPLETIONDIR)/$f") \
	    $(foreach f,$(LIBRARY) $(SONAME) libpsd.so pkgconfig/psd.pc,"$(DESTDIR)$(LIBDIR)/$f") \
	    $(foreach f,$(MAN_PAGES),"$(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $f))/$f") \
	    $(foreach f,$(SERVICES) psd.socket,"$(DESTDIR)$(UNITDIR)/$f") \
	    $(foreach f,$(notdir $(EXAMPLES)),"$(DESTDIR)$(EXAMPLEDIR)/$f")
	rmdir "$(DESTDIR)$(EXAMPLEDIR)" "$(DESTDIR)$(DATADIR)/psd" 2>/dev/null || true
	$(REFRESH_LOADER)

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=psd-$(VERSION)/ -o $(BUILD)/psd-$(VERSION).tar.gz HEAD

deb:
	@scripts/install-deps build deb
	rm -rf $(BUILD)/deb
	@+$(REMAKE) -s install DESTDIR=$(abspath $(BUILD))/deb PREFIX=/usr \
	    LIBDIR=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH)
	scripts/packaging/build-deb $(BUILD)/deb $(VERSION) $(BUILD)
