/* LTTng-UST declares typed events with C macros only. building.py writes events.h and emitters.h for this file. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <time.h>

#include <lttng/ust-version.h>
#if LTTNG_UST_MAJOR_VERSION * 100 + LTTNG_UST_MINOR_VERSION < 213
#error "this LTTng-UST is older than 2.13"
#endif
#include <lttng/ust-fork.h>

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "events.h"

#include "emitters.h"

/* How often LTTng has asked for this process's state. */
unsigned ortstress_state_requests;
static sem_t news;
static __thread sigset_t signals_before_fork;

void ortstress_wake(void) { sem_post(&news); }

void ortstress_wait(long milliseconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long long nanoseconds = until.tv_nsec + milliseconds * 1000000LL;
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    sem_timedwait(&news, &until);
}

/* It runs on LTTng's thread, under a lock that `fork` takes with the GIL held. So it must not call Python. */
static void count_state_request(void *data, void *session) {
    __atomic_add_fetch(&ortstress_state_requests, 1, __ATOMIC_SEQ_CST);
    ortstress_wake();
}

static void before_fork(void) { lttng_ust_before_fork(&signals_before_fork); }
static void in_parent(void) { lttng_ust_after_fork_parent(&signals_before_fork); }
static void in_child(void) { lttng_ust_after_fork_child(&signals_before_fork); }

/* Once for a process. Returns 0, or an error number. */
int ortstress_start(void) {
    sem_init(&news, 0, 0);
    /* A child must register with the daemon anew. LTTng's own wrapper sees to that, if the user has preloaded it. */
    if (!dlopen("liblttng-ust-fork.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
        int error = pthread_atfork(before_fork, in_parent, in_child);
        if (error) return error;
    }
    /* LTTng passes this tracepoint as each tracing session starts. Our own would not show a second session. */
    return -lttng_ust_tracepoint_provider_register("lttng_ust_statedump", "start", (void (*)(void))count_state_request,
                                                   NULL, "struct lttng_ust_session *, session");
}
