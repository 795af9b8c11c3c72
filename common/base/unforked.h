/* Sockets that a forked child does not keep open. A peer sees a hang-up only when the last copy of
 * a socket closes, and close-on-exec does nothing about a child that runs on, such as a data
 * loader's. Safe from any thread. */
#ifndef PSD_BASE_UNFORKED_H
#define PSD_BASE_UNFORKED_H

/* A non-blocking, close-on-exec stream socket, or -1 with errno set. Close it as any other. In a
 * child, its descriptor is a socket that is connected to nothing. */
int unforked_socket(int family);

#endif
