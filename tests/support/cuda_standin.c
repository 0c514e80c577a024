/* Enough of libcuda.so.1 for the real cuda-bindings to call: an H100 that runs nothing.
 * Each launch's geometry and first two parameters go to stderr. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
static int most_shared;

int cuDriverGetVersion(int *out) { *out = 13000; return 0; }
int cuGetProcAddress_v2(const char *name, void **out, int version, u64 flags, int *status) {
    *out = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (status) *status = !*out;
    return 0;
}
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *out) { *out = 2; return 0; }
int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return 0; }
int cuDeviceGetUuid(char *out, int device) { memset(out, device ? 0xab : 0, 16); return 0; }
int cuDevicePrimaryCtxRetain(void **out, int device) { *out = &most_shared; return 0; }
int cuDevicePrimaryCtxRelease(int device) { return 0; }
int cuCtxSetCurrent(void *context) { return context == &most_shared ? 0 : 201; }
int cuCtxSynchronize(void) { return usleep(1000); }
int cuMemAlloc(u64 *out, size_t size) { *out = 1ULL << 40; return 0; }
int cuModuleLoadData(const char **out, const char *ptx) { *out = strdup(ptx); return strstr(ptx, ".version") ? 0 : 218; }
int cuModuleGetFunction(char **out, const char *ptx, const char *name) {
    char entry[64];
    sprintf(entry, ".entry %s(", name);
    *out = strdup(name);
    return strstr(ptx, entry) ? 0 : 500;
}
int cuFuncSetAttribute(void *function, int attribute, int value) { most_shared = value; return attribute != 8; }
int cuDeviceGetAttribute(int *out, int attribute, int device) {
    *out = attribute == 16 ? 132 : attribute == 39 ? 2048 : attribute == 97 ? 232448 : 0;
    return 0;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out, void *function, int threads, size_t shared) {
    *out = shared ? 233472 / (shared + 1024) : 2048 / threads;
    return 0;
}
int cuLaunchKernel(char *name, unsigned blocks, unsigned by, unsigned bz, unsigned threads, unsigned ty, unsigned tz,
                   unsigned shared, void *stream, u64 **words, void **extra) {
    u64 second = strcmp(name, "spin") ? *words[1] : 0;
    fprintf(stderr, "%s %u %u %u %llu %llu\n", name, blocks * by * bz, threads * ty * tz, shared, *words[0], second);
    return shared > most_shared;
}
