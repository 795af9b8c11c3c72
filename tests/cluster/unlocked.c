/* Plants races in a program built with ThreadSanitizer, by hiding every mutex from it, libuv's
 * included. The mutexes still work, so the program behaves as ever, but whatever they guard is
 * reported as it would be if they had been forgotten. */
#include <dlfcn.h>
#include <pthread.h>

void AnnotateIgnoreSyncBegin(const char *file, int line);
void AnnotateIgnoreSyncEnd(const char *file, int line);

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
#define HIDE(name, parameters, arguments)                      \
    __attribute__((visibility("default"))) int name parameters \
    {                                                          \
        __typeof__(name) *real;                                \
        *(void **)&real = dlsym(RTLD_NEXT, #name);             \
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);           \
        int result = real arguments;                           \
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);             \
        return result;                                         \
    }

HIDE(pthread_mutex_lock, (pthread_mutex_t * mutex), (mutex))
HIDE(pthread_mutex_trylock, (pthread_mutex_t * mutex), (mutex))
HIDE(pthread_mutex_unlock, (pthread_mutex_t * mutex), (mutex))
HIDE(pthread_cond_wait, (pthread_cond_t * condition, pthread_mutex_t *mutex), (condition, mutex))
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
