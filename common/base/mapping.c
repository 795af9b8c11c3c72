#include "common/base/mapping.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>

struct psd_pin {
    LIST_ENTRY(psd_pin) link;
    uintptr_t address;
    void *base; /* Set when it has fallen to this pin to unmap. */
    size_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, psd_pin) pins;

void mapping_unmap(void *base, size_t size)
{
    pthread_mutex_lock(&lock);
    struct psd_pin *heir = LIST_FIRST(&pins);
    while (heir && heir->address - (uintptr_t)base >= size)
        heir = LIST_NEXT(heir, link);
    if (heir) {
        heir->base = base;
        heir->size = size;
    }
    pthread_mutex_unlock(&lock);
    if (!heir)
        munmap(base, size);
}

struct psd_pin *mapping_pin(const void *address)
{
    struct psd_pin *pin = malloc(sizeof *pin);
    if (!pin)
        return NULL;
    *pin = (struct psd_pin){.address = (uintptr_t)address};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&pins, pin, link);
    pthread_mutex_unlock(&lock);
    return pin;
}

void mapping_unpin(struct psd_pin *pin)
{
    if (!pin)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(pin, link);
    pthread_mutex_unlock(&lock);
    if (pin->base)
        mapping_unmap(pin->base, pin->size);
    free(pin);
}
