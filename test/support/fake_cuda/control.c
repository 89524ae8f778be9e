// What every call passes through, and the controls that tests use.
#include "fake.h"

#include <stdarg.h>

enum { MAX_FUNCTIONS = 128, MAX_FAULTS = 16, NAME_SIZE = 64 };
enum { DEFAULT_DEVICES = 2, DEFAULT_CAPACITY_MIB = 16384 };

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
int device_count;
device devices[MAX_DEVICES];

static enum { LOADED, RUNNING, FORKED, UNLOADED } state;
static char mode[NAME_SIZE];
static char complaints[16384];

static struct {
    const char *function;
    uint64_t count;
} calls[MAX_FUNCTIONS];

static struct {
    char function[NAME_SIZE]; // empty for any function
    uint64_t skip;
    int status; // 0 marks a free slot
    bool for_good;
} faults[MAX_FAULTS];
static uint64_t faults_fired;

// Set while the test itself calls the driver: such calls are neither counted nor failed.
static __thread bool probing;

bool mode_is(const char *name) { return strcmp(mode, name) == 0; }

int complain(int status, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "fake_cuda: %s\n", text);
    size_t used = strlen(complaints);
    snprintf(complaints + used, sizeof complaints - used, "%s\n", text);
    return status;
}

static void count_call(const char *function) {
    int i = 0;
    while (calls[i].function && calls[i].function != function) i++;
    calls[i].function = function;
    calls[i].count++;
}

static int injected(const char *function) {
    for (int i = 0; i < MAX_FAULTS; i++) {
        int status = faults[i].status;
        if (!status || (*faults[i].function && strcmp(faults[i].function, function) != 0)) continue;
        if (faults[i].skip) {
            faults[i].skip--;
            continue;
        }
        if (!faults[i].for_good) faults[i].status = 0;
        faults_fired++;
        return status;
    }
    return SUCCESS;
}

int enter(const char *function) {
    pthread_mutex_lock(&lock);
    if (!probing) {
        count_call(function);
        TRY(injected(function));
    }
    if (mode_is("stub")) return STUB_LIBRARY;
    if (state == RUNNING || strcmp(function, "cuDriverGetVersion") == 0) return SUCCESS;
    if (state == LOADED && strcmp(function, "cuInit") == 0) return SUCCESS;
    return state == UNLOADED ? DEINITIALIZED : NOT_INITIALIZED;
}

void leave(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork_in_parent(void) { pthread_mutex_unlock(&lock); }

// Like the real driver, one that was initialised before a fork is unusable in the child.
static void after_fork_in_child(void) {
    if (state == RUNNING) state = FORKED;
    pthread_mutex_unlock(&lock);
}

static uint64_t setting(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : fallback;
}

__attribute__((constructor)) static void load(void) {
    const char *chosen = getenv("FAKE_CUDA_MODE");
    snprintf(mode, sizeof mode, "%s", chosen ? chosen : "");
    uint64_t count = setting("FAKE_CUDA_DEVICES", DEFAULT_DEVICES);
    device_count = count < MAX_DEVICES ? count : MAX_DEVICES;
    for (int i = 0; i < device_count; i++)
        devices[i].capacity = setting("FAKE_CUDA_CAPACITY_MIB", DEFAULT_CAPACITY_MIB) << 20;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

EXPORT void fake_cuda_unload(void) {
    CONTROL();
    state = UNLOADED;
}

EXPORT int cuInit(unsigned flags) {
    ENTER();
    if (flags) return INVALID_VALUE;
    if (mode_is("no_device")) return NO_DEVICE;
    if (state == LOADED) atexit(fake_cuda_unload);
    state = RUNNING;
    return SUCCESS;
}

EXPORT int cuDriverGetVersion(int *version) {
    ENTER();
#ifdef CUDA_11
    *version = 11080;
#else
    *version = 13000;
#endif
    return SUCCESS;
}

static const struct {
    int status;
    const char *name, *text;
} errors[] = {
    {SUCCESS, "CUDA_SUCCESS", "no error"},
    {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {DEINITIALIZED, "CUDA_ERROR_DEINITIALIZED", "driver shutting down"},
    {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {NOT_READY, "CUDA_ERROR_NOT_READY", "device not ready"},
    {ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {CONTEXT_IS_DESTROYED, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "context is destroyed"},
    {719, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {801, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "system has unsupported display driver / cuda driver combination"},
    {999, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

static int describe(int status, bool by_name, const char **out) {
    if (mode_is("stub")) return STUB_LIBRARY;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++) {
        if (errors[i].status != status) continue;
        *out = by_name ? errors[i].name : errors[i].text;
        return SUCCESS;
    }
    *out = NULL;
    return INVALID_VALUE;
}

EXPORT int cuGetErrorName(int status, const char **name) { return describe(status, true, name); }
EXPORT int cuGetErrorString(int status, const char **text) { return describe(status, false, text); }

// Calls a driver function for the test. Every argument of every function here fits in a word.
typedef uint64_t word;
EXPORT int fake_cuda_probe(int (*function)(word, word, word, word, word, word, word, word, word, word, word),
                           const word *a) {
    probing = true;
    int status = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
    probing = false;
    return status;
}

EXPORT uint64_t fake_cuda_calls(const char *function) {
    CONTROL();
    uint64_t sum = 0;
    for (int i = 0; calls[i].function; i++)
        if (!*function || strcmp(calls[i].function, function) == 0) sum += calls[i].count;
    return sum;
}

EXPORT const char *fake_cuda_called_function(uint64_t index) {
    CONTROL();
    return calls[index].function;
}

EXPORT void fake_cuda_reset_calls(void) {
    CONTROL();
    memset(calls, 0, sizeof calls);
}

EXPORT uint64_t fake_cuda_inject(const char *function, uint64_t nth, int status, int for_good) {
    CONTROL();
    for (int i = 0; i < MAX_FAULTS; i++) {
        if (faults[i].status) continue;
        snprintf(faults[i].function, NAME_SIZE, "%s", function);
        faults[i].skip = nth - 1;
        faults[i].status = status;
        faults[i].for_good = for_good;
        return true;
    }
    return false;
}

EXPORT void fake_cuda_heal(void) {
    CONTROL();
    memset(faults, 0, sizeof faults);
}

EXPORT uint64_t fake_cuda_faults_fired(void) {
    CONTROL();
    return faults_fired;
}

EXPORT const char *fake_cuda_complaints(void) { return complaints; }

EXPORT uint64_t fake_cuda_live(const char *what) {
    CONTROL();
    if (strcmp(what, "allocations") == 0) return live_allocations();
    if (strcmp(what, "streams") == 0) return live_streams();
    if (strcmp(what, "events") == 0) return live_events();
    if (strcmp(what, "contexts") == 0) return live_contexts();
    return pending_work();
}
