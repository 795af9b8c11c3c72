# The transport's tests watch these calls, and cut reads and writes short.
UNIT_LDFLAGS_transport := -Wl,--wrap=recvmsg,--wrap=sendmsg,--wrap=realloc
