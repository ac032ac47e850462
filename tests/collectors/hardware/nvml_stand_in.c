/* A stand-in for libnvidia-ml.so.1, so that the real pynvml runs without a GPU.
 *
 * Every call reads its answer afresh from the file named by NVML_STAND_IN, and notes itself in that name + ".log".
 * A line is `DEVICE.CALL[.ARGUMENT]=ANSWER`. An answer is numbers or text, `!N` for error N, or `~` to block until the
 * line changes. A call with no line is "not supported". Device -1 is the library itself.
 * Built with -DOLD_DRIVER, it lacks the newer symbols.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, VERSION_MISMATCH = 25 };
enum { NONE = -1, LINE = 4096 };
typedef unsigned long long u64;
typedef intptr_t handle; /* the device's number plus one */
#define VERSIONED(type, n) ((unsigned)sizeof(type) | (n) << 24)

static int find(const char *key, char *answer) {
    char line[LINE];
    FILE *file = fopen(getenv("NVML_STAND_IN"), "r");
    int found = 0;
    while (file && !found && fgets(line, LINE, file))
        if ((found = !strncmp(line, key, strlen(key)))) {
            line[strcspn(line, "\n")] = 0;
            strcpy(answer, line + strlen(key));
        }
    if (file) fclose(file);
    return found;
}

static int ask(handle device, const char *call, int argument, char *answer) {
    char key[128], log_name[LINE];
    snprintf(key, sizeof key, argument == NONE ? "%d.%s=" : "%d.%s.%d=", (int)device - 1, call, argument);
    snprintf(log_name, LINE, "%s.log", getenv("NVML_STAND_IN"));
    FILE *log = fopen(log_name, "a");
    if (log) fprintf(log, "%s\n", key), fclose(log);
    for (int tries = 0; tries < 2000; tries++, usleep(5000)) {
        if (!find(key, answer)) return NOT_SUPPORTED;
        if (*answer != '~') return *answer == '!' ? atoi(answer + 1) : OK;
    }
    return TIMEOUT;
}

#define ASK(device, call, argument) \
    char answer[LINE], *next = answer; \
    int status = ask(device, call, argument, answer); \
    if (status) return status; \
    (void)next
#define NEXT strtoll(next, &next, 10)
#define NUMBER(symbol, call, type) \
    int nvmlDeviceGet##symbol(handle device, type *out) { ASK(device, #call, NONE); *out = NEXT; return OK; }
#define NUMBER_OF(call, type) \
    int nvmlDeviceGet##call(handle device, int which, type *out) { ASK(device, #call, which); *out = NEXT; return OK; }
#define UINT(call) NUMBER(call, call, unsigned)
#define TEXT(call) \
    int nvmlDeviceGet##call(handle device, char *out, unsigned size) { \
        ASK(device, #call, NONE); snprintf(out, size, "%s", answer); return OK; }

int nvmlInitWithFlags(unsigned flags) { ASK(0, "Init", NONE); return OK; }
int nvmlShutdown(void) { ASK(0, "Shutdown", NONE); return OK; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { ASK(0, "Driver", NONE); snprintf(out, size, "%s", answer); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { ASK(0, "Count", NONE); *out = NEXT; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *out) { ASK(index + 1, "Handle", NONE); *out = index + 1; return OK; }

TEXT(Name) TEXT(UUID)
UINT(PowerUsage) UINT(EnforcedPowerLimit) UINT(PowerManagementDefaultLimit)
UINT(CurrPcieLinkGeneration) UINT(CurrPcieLinkWidth) UINT(MaxPcieLinkGeneration) UINT(MaxPcieLinkWidth)
NUMBER_OF(ClockInfo, unsigned) NUMBER_OF(MaxClockInfo, unsigned)
NUMBER_OF(Temperature, unsigned) NUMBER_OF(TemperatureThreshold, unsigned)
NUMBER(CurrentClocksThrottleReasons, Reasons, u64)

int nvmlDeviceGetUtilizationRates(handle device, unsigned out[2]) {
    ASK(device, "UtilizationRates", NONE); out[0] = NEXT; out[1] = NEXT; return OK;
}

/* Memory is given as: total reserved used. */
int nvmlDeviceGetMemoryInfo(handle device, u64 out[3]) {
    ASK(device, "Memory", NONE); out[0] = NEXT; out[2] = NEXT; out[2] += NEXT; out[1] = out[0] - out[2]; return OK;
}

int nvmlDeviceGetViolationStatus(handle device, int policy, u64 out[2]) {
    ASK(device, "ViolationStatus", policy); out[1] = NEXT; return OK;
}

#ifndef OLD_DRIVER
UINT(MemoryBusWidth) UINT(PowerSource) UINT(MaxMigDeviceCount) UINT(GpuInstanceId)
NUMBER_OF(MigDeviceHandleByIndex, handle)
NUMBER(CurrentClocksEventReasons, Reasons, u64)

int nvmlDeviceGetMigMode(handle device, unsigned *current, unsigned *pending) {
    ASK(device, "MigMode", NONE); *current = *pending = NEXT; return OK;
}

typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2;
int nvmlDeviceGetMemoryInfo_v2(handle device, memory_v2 *out) {
    if (out->version != VERSIONED(memory_v2, 2)) return VERSION_MISMATCH;
    ASK(device, "Memory", NONE);
    out->total = NEXT; out->reserved = NEXT; out->used = NEXT; out->free = out->total - out->reserved - out->used;
    return OK;
}

typedef struct { unsigned version, sensor; int degrees; } temperature_v1;
int nvmlDeviceGetTemperatureV(handle device, temperature_v1 *out) {
    if (out->version != VERSIONED(temperature_v1, 1)) return VERSION_MISMATCH;
    ASK(device, "Temperature", out->sensor); out->degrees = NEXT; return OK;
}

int nvmlDeviceGetMarginTemperature(handle device, int out[2]) { ASK(device, "Margin", NONE); out[1] = NEXT; return OK; }

typedef struct { unsigned id, scope; long long stamp, latency; unsigned type, status; union { unsigned ui; u64 ull; } value; } field;
int nvmlDeviceGetFieldValues(handle device, int count, field *fields) {
    char answer[LINE];
    for (field *item = fields; item < fields + count; item++) {
        item->value.ull = ~0ULL; /* so that reading the wrong member, or ignoring the status, shows */
        if ((item->status = ask(device, "Field", item->id, answer))) continue;
        if (item->id == 82) item->type = 1, item->value.ui = atoi(answer);
        else item->type = 3, item->value.ull = strtoull(answer, NULL, 10);
    }
    return OK;
}

int nvmlDeviceGetPowerManagementLimitConstraints(handle device, unsigned *lowest, unsigned *highest) {
    ASK(device, "PowerManagementLimitConstraints", NONE);
    *lowest = NEXT, *highest = NEXT;
    return 0;
}

/* Processes are given as: count, then pid bytes instance for each, with -1 for "none". */
typedef struct { unsigned pid; u64 bytes; unsigned instance, compute_instance; } process;
static int processes(handle device, const char *call, unsigned *count, process *out) {
    ASK(device, call, NONE);
    unsigned room = *count;
    if ((*count = NEXT) > room) return INSUFFICIENT_SIZE;
    for (process *item = out; item < out + *count; item++) item->pid = NEXT, item->bytes = NEXT, item->instance = NEXT;
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(handle device, unsigned *count, process *out) { return processes(device, "Compute", count, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(handle device, unsigned *count, process *out) { return processes(device, "Graphics", count, out); }

typedef struct { long order; double percent; } sample;
static long samples_taken;
int live_samples;
int nvmlGpmQueryDeviceSupport(handle device, unsigned out[2]) { ASK(device, "GpmSupport", NONE); out[1] = NEXT; return OK; }
int nvmlGpmSampleAlloc(sample **out) { *out = calloc(1, sizeof(sample)); live_samples++; return OK; }
int nvmlGpmSampleFree(sample *old) { free(old); live_samples--; return OK; }
int nvmlGpmMigSampleGet(handle device, int instance, sample *out) {
    ASK(device, "Dram", instance); *out = (sample){++samples_taken, atof(answer)}; return OK;
}
int nvmlGpmSampleGet(handle device, sample *out) { return nvmlGpmMigSampleGet(device, NONE, out); }

typedef struct { unsigned id, status; double value; char *names[3]; } metric;
typedef struct { unsigned version, count; sample *older, *newer; metric metrics[]; } metrics_request;
int nvmlGpmMetricsGet(metrics_request *request) {
    if (request->version != 1) return VERSION_MISMATCH;
    if (!request->older->order || request->older->order >= request->newer->order) return 2;
    for (metric *item = request->metrics; item < request->metrics + request->count; item++)
        item->status = item->id == 10 ? OK : NOT_SUPPORTED, item->value = request->newer->percent;
    return OK;
}
#endif
