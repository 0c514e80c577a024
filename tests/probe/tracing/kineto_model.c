/* A model of how Kineto detaches CUPTI, after the behaviour of its CuptiActivityApi.cpp and
 * CuptiCallbackApi.cpp. It keeps what can harm a job:
 *
 * - With TEARDOWN_CUPTI=1, a stop (or a start while CUPTI is attached) leaves a thread behind. That takes a
 *   while to get ready, and then waits for a CUDA runtime call to finalise CUPTI.
 * - If that happens during a later profile, the profile is empty.
 * - The thread then reads the variable again, and subscribes to CUPTI anew unless it is still 1.
 * - Before April 2026 its condition variable was destroyed at exit, which blocks while the thread waits.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

atomic_int attached, subscribed, tearing_down, kernels;
static atomic_int armed, collecting;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finalized = PTHREAD_COND_INITIALIZER;

int wants_teardown(void) {
    const char *value = getenv("TEARDOWN_CUPTI");
    return value && !strcmp(value, "1");
}

static void *tear_down(void *unused) {
    usleep(30000);
    pthread_mutex_lock(&mutex);
    for (armed = 1; armed;) pthread_cond_wait(&finalized, &mutex);
    pthread_mutex_unlock(&mutex);
    usleep(30000);
    attached = 0;
    subscribed = !wants_teardown();
    tearing_down = 0;
    return unused;
}

static void reset(void) {
    pthread_t thread;
    if (attached && !tearing_down && wants_teardown()) {
        tearing_down = 1;
        pthread_create(&thread, NULL, tear_down, NULL);
        pthread_detach(thread);
    }
}

void start(void) {
    reset();
    attached = subscribed = collecting = 1;
    kernels = 0;
}

void stop(void) {
    collecting = 0;
    reset();
}

void runtime_call(void) {
    pthread_mutex_lock(&mutex);
    if (armed) {
        armed = collecting = 0;
        pthread_cond_broadcast(&finalized);
    }
    pthread_mutex_unlock(&mutex);
}

void launch_kernel(void) {
    runtime_call();
    kernels += collecting;
}

__attribute__((destructor)) static void at_exit(void) {
    usleep(100000); /* as other libraries unload */
    pthread_cond_destroy(&finalized);
}
