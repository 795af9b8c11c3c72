# The storage tests make these calls fail; see tests/unit/store/support.h.
UNIT_LDFLAGS_store := -Wl,--wrap=write,--wrap=fsync,--wrap=rename,--wrap=unlink
