#ifndef PSD_BASE_VERSION_H
#define PSD_BASE_VERSION_H

/* The Makefile and the packaging read the release number from this line. */
#define PSD_RELEASE "0.1.0"

#endif
