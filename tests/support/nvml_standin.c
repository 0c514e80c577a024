/* A stand-in for libnvidia-ml.so.1. Its GPUs live in the file named by NVML_STANDIN, which
 * tests/support/nvml.py maps too and may change at any time. Keep the two layouts in step. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID, UNSUPPORTED, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9, TIMEOUT };
enum { WRONG_VERSION = 25, HANG = -1 };
enum { GPUS = 16, PARTS = 8, PROCESSES = 64, METRICS = 64, XIDS = 16, COMPUTE = 0, GRAPHICS, MPS };
typedef unsigned long long u64;

typedef struct { int code; char only[60]; } Fault;
typedef struct { unsigned pid, kind, sm_util; } Process;
typedef struct {
    char uuid[96], model[96];
    Fault fault;
    unsigned index, part, minor, major_capability, minor_capability, sm_count, gpm, exclusive;
    unsigned mig, instances, instance, utilization, milliwatts, temperature_c, sm_clock_mhz, clock_events;
    unsigned process_count, xid_count, xids_heard, numa_node, xids[XIDS];
    Process processes[PROCESSES];
    u64 memory_used;
    double millijoules, millijoules_at, metrics[METRICS]; /* a metric of -1 is unsupported */
} Device;
typedef struct {
    Fault fault;
    char release[16];
    unsigned count, any_set_hears_all;
    int users, gpm_samples;
    Device devices[GPUS][PARTS];
} State;
typedef struct { unsigned seen[GPUS], registered[GPUS]; } Events;

static State *state;
static int users;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int fault(volatile Fault *f, const char *function) {
    for (; f->code && strstr(function, (char *)f->only); usleep(20000))
        if (f->code != HANG) return f->code;
    return OK;
}

static int enter(Device *d, const char *function) {
    if (!users) return UNINITIALIZED;
    int code = fault(&state->fault, function);
    if (code || !d) return code;
    Device *card = d - d->part;
    if (d->part > card->instances) return INVALID;
    return (code = fault(&card->fault, function)) ? code : fault(&d->fault, function);
}

#define ENTER(d) do { int code = enter(d, __func__); if (code) return code; } while (0)
#define GET(name, type, value) int name(Device *d, type *out) { ENTER(d); *out = (value); return OK; }
#define GET_OF(name, value) int name(Device *d, int which, unsigned *out) { ENTER(d); *out = (value); return OK; }
#define GET_UNLESS_MIG(name, value) \
    int name(Device *d, unsigned *out) { ENTER(d); if (d->mig) return UNSUPPORTED; *out = (value); return OK; }
#define TEXT(name, value) \
    int name(Device *d, char *out, unsigned size) { ENTER(d); snprintf(out, size, "%s", value); return OK; }

int nvmlInitWithFlags(unsigned flags) {
    const char *path = getenv("NVML_STANDIN");
    int file = path ? open(path, O_RDWR) : -1;
    if (file < 0) return NO_DRIVER;
    /* Never unmapped: a thread may still hang in an earlier mapping. */
    State *mapped = mmap(0, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    int code = fault(&mapped->fault, __func__);
    if (code) return code;
    state = mapped;
    users++;
    __sync_fetch_and_add(&state->users, 1);
    return OK;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    users--;
    __sync_fetch_and_sub(&state->users, 1);
    return OK;
}
size_t standinSize(void) { return sizeof(State); }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(0); strncpy(out, state->release, size); return OK; }
int nvmlSystemGetCudaDriverVersion(int *out) { ENTER(0); *out = atoi(state->release) < 580 ? 12020 : 13000; return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { ENTER(0); *out = state->count; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **out) {
    ENTER(0);
    if (index >= state->count) return INVALID;
    ENTER(state->devices[index]);
    *out = state->devices[index];
    return OK;
}

TEXT(nvmlDeviceGetUUID, d->uuid)
TEXT(nvmlDeviceGetName, d->model)
GET(nvmlDeviceGetIndex, unsigned, d->index)
GET(nvmlDeviceGetMinorNumber, unsigned, d->minor)
GET_UNLESS_MIG(nvmlDeviceGetComputeMode, d->exclusive ? 3 : 0)
GET_UNLESS_MIG(nvmlDeviceGetNumGpuCores, d->sm_count * (d->major_capability * 10 + d->minor_capability > 80 ? 128 : 64))
GET(nvmlDeviceGetPowerUsage, unsigned, d->milliwatts)
GET(nvmlDeviceGetTotalEnergyConsumption, u64, d->millijoules + d->milliwatts * (now() - d->millijoules_at))
GET(nvmlDeviceGetCurrentClocksEventReasons, u64, d->clock_events)
GET(nvmlDeviceGetCurrentClocksThrottleReasons, u64, d->clock_events)
GET(nvmlDeviceGetMaxMigDeviceCount, unsigned, PARTS - 1)
GET(nvmlDeviceGetGpuInstanceId, unsigned, d->instance)
GET(nvmlDeviceIsMigDeviceHandle, unsigned, d->part > 0)
int nvmlDeviceGetNumaNodeId(Device *d, unsigned *out) { ENTER(d); return (*out = d->numa_node) ? OK : UNSUPPORTED; }
GET_OF(nvmlDeviceGetTemperature, d->temperature_c)
GET_OF(nvmlDeviceGetClockInfo, d->sm_clock_mhz)
GET_OF(nvmlDeviceGetMaxClockInfo, 1980)
int nvmlDeviceGetTemperatureV(Device *d, int *out) {
    ENTER(d);
    out[2] = d->temperature_c;
    return out[0] == (1 << 24 | 12) ? OK : WRONG_VERSION;
}

/* Only other monitors ask for these. */
GET(nvmlDeviceGetPowerManagementLimit, unsigned, 700000)
GET(nvmlDeviceGetFanSpeed, unsigned, 40)
GET_OF(nvmlDeviceGetPcieThroughput, 1000)
int nvmlDeviceGetEncoderUtilization(Device *d, unsigned *use, unsigned *us) { ENTER(d); *use = *us = 0; return OK; }
int nvmlDeviceGetDecoderUtilization(Device *d, unsigned *use, unsigned *us) { ENTER(d); *use = *us = 0; return OK; }
int nvmlDeviceGetFieldValues(Device *d, int count, void *values) { return UNSUPPORTED; }
int nvmlDeviceGetPciInfo_v3(Device *d, char *out) {
    ENTER(d);
    sprintf(out + 36, "00000000:%02X:00.0", d->index);
    return OK;
}

int nvmlDeviceGetCudaComputeCapability(Device *d, int *major, int *minor) {
    ENTER(d);
    *major = d->major_capability, *minor = d->minor_capability;
    return OK;
}

int nvmlDeviceGetUtilizationRates(Device *d, unsigned *out) {
    ENTER(d);
    out[0] = d->utilization, out[1] = 0;
    return d->mig || d->part ? UNSUPPORTED : OK;
}

static const u64 MEMORY = 80ULL << 30, RESERVED = 512 << 20;
int nvmlDeviceGetMemoryInfo(Device *d, u64 *out) {
    ENTER(d);
    out[0] = MEMORY, out[2] = d->memory_used + RESERVED, out[1] = MEMORY - out[2];
    return OK;
}
int nvmlDeviceGetMemoryInfo_v2(Device *d, u64 *out) {
    ENTER(d);
    if ((unsigned)out[0] != (2 << 24 | 40)) return WRONG_VERSION;
    out[1] = MEMORY, out[2] = RESERVED, out[3] = MEMORY - RESERVED - d->memory_used, out[4] = d->memory_used;
    return OK;
}

int nvmlDeviceGetMigMode(Device *d, unsigned *current, unsigned *pending) {
    ENTER(d);
    *current = *pending = d->mig;
    return OK;
}
int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, unsigned index, Device **out) {
    ENTER(d);
    *out = d + 1 + index;
    return index < d->instances ? OK : NOT_FOUND;
}
int nvmlDeviceGetAttributes_v2(Device *d, unsigned *out) {
    ENTER(d);
    out[0] = d->sm_count, out[6] = out[7] = d->sm_count > 64 ? 7 : d->sm_count < 28 ? 1 : (d->sm_count + 1) / 16;
    return d->part ? OK : UNSUPPORTED;
}

typedef struct { unsigned pid; u64 memory; unsigned instance, compute_instance; } ProcessInfo;
/* The first R535 drivers append a field to each row of the _v3 functions. */
static size_t v3_row(void) { return sizeof(ProcessInfo) + (strcmp(state->release, "535.54.03") ? 0 : sizeof(u64)); }
static int list(Device *d, unsigned kind, unsigned *count, char *out, size_t row) {
    unsigned found = 0, room = out ? *count : 0;
    for (Process *p = d->processes; p < d->processes + d->process_count; p++)
        if (p->kind == kind && found++ < room) *(ProcessInfo *)(out + (found - 1) * row) = (ProcessInfo){p->pid, 1 << 30, -1, -1};
    *count = found;
    return found > room ? TOO_SMALL : OK;
}
#define LIST(name, kind) \
    int name##_v2(Device *d, unsigned *n, char *out) { ENTER(d); return list(d, kind, n, out, sizeof(ProcessInfo)); } \
    int name##_v3(Device *d, unsigned *n, char *out) { ENTER(d); return list(d, kind, n, out, v3_row()); }
LIST(nvmlDeviceGetComputeRunningProcesses, COMPUTE)
LIST(nvmlDeviceGetGraphicsRunningProcesses, GRAPHICS)
LIST(nvmlDeviceGetMPSComputeRunningProcesses, MPS)

typedef struct { unsigned pid; u64 microseconds; unsigned sm, memory, encoder, decoder; } ProcessUse;
int nvmlDeviceGetProcessUtilization(Device *d, ProcessUse *out, unsigned *count, u64 since) {
    ENTER(d);
    unsigned found = 0, room = out ? *count : 0;
    for (Process *p = d->processes; p < d->processes + d->process_count; p++)
        if (p->sm_util && found++ < room) out[found - 1] = (ProcessUse){p->pid, time(0) * 1000000ULL, p->sm_util};
    *count = found;
    return d->part ? UNSUPPORTED : !found ? NOT_FOUND : found > room ? TOO_SMALL : OK;
}

typedef struct { double filled_at, metrics[METRICS]; } Sample;
typedef struct { unsigned id; int code; double value; char *names[3]; } Metric;
typedef struct { unsigned version, count; Sample *older, *newer; Metric metrics[]; } Query;

int nvmlGpmQueryDeviceSupport(Device *d, unsigned *out) { ENTER(d); out[1] = d->gpm; return out[0] == 1 ? OK : INVALID; }
int nvmlGpmSampleAlloc(Sample **out) {
    ENTER(0);
    *out = calloc(1, sizeof(Sample));
    __sync_fetch_and_add(&state->gpm_samples, 1);
    return OK;
}
int nvmlGpmSampleFree(Sample *sample) {
    free(sample);
    __sync_fetch_and_sub(&state->gpm_samples, 1);
    return OK;
}
static int fill(Device *card, Device *d, Sample *sample) {
    sample->filled_at = now();
    memcpy(sample->metrics, d->metrics, sizeof d->metrics);
    return card->gpm ? OK : UNSUPPORTED;
}
int nvmlGpmSampleGet(Device *d, Sample *sample) { ENTER(d); return d->part ? INVALID : fill(d, d, sample); }
int nvmlGpmMigSampleGet(Device *d, unsigned instance, Sample *sample) {
    ENTER(d);
    for (Device *part = d + 1; part <= d + d->instances; part++)
        if (part->instance == instance) return fill(d, part, sample);
    return INVALID;
}
int nvmlGpmMetricsGet(Query *query) {
    ENTER(0);
    if (query->version != 1 || !query->older->filled_at || query->newer->filled_at < query->older->filled_at + 0.1)
        return INVALID;
    for (Metric *m = query->metrics; m < query->metrics + query->count; m++) {
        double value = query->newer->metrics[m->id];
        m->code = value == -1 ? UNSUPPORTED : OK;
        m->value = m->code ? 0 : value;
    }
    return OK;
}

typedef struct { Device *device; u64 type, data; unsigned instance, compute_instance; } Event;
int nvmlEventSetCreate(Events **out) { ENTER(0); *out = calloc(1, sizeof(Events)); return OK; }
int nvmlEventSetFree(Events *events) { free(events); return OK; }
int nvmlDeviceRegisterEvents(Device *d, u64 types, Events *events) {
    ENTER(d);
    if (types != 8) return UNSUPPORTED;
    events->registered[d->index] = 1, events->seen[d->index] = d->xid_count;
    return OK;
}
int nvmlEventSetWait_v2(Events *events, Event *out, unsigned milliseconds) {
    ENTER(0);
    for (int i = 0; i < GPUS; i++) {
        Device *d = state->devices[i];
        unsigned *seen = state->any_set_hears_all ? &d->xids_heard : &events->seen[i];
        if ((state->any_set_hears_all || events->registered[i]) && *seen < d->xid_count) {
            *out = (Event){d, 8, d->xids[(*seen)++ % XIDS], -1, -1};
            return OK;
        }
    }
    if (milliseconds) usleep(milliseconds * 1000);
    return TIMEOUT;
}
