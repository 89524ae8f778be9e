// Devices and contexts. A handle is the address of a slot, so handles come back; ids never do.
#include "fake.h"

enum { MAX_DEPTH = 32 };
enum { INTEGRATED = 18, MANAGED_MEMORY = 83, UNIFIED_ADDRESSING = 41, CONCURRENT_MANAGED_ACCESS = 89 };

// The first MAX_DEVICES slots are the primary contexts.
static context contexts[MAX_CONTEXTS];
static uint64_t last_id;

static __thread context *stack[MAX_DEPTH];
static __thread int depth;

static context *top(void) { return depth ? stack[depth - 1] : NULL; }

static int check_device(int ordinal) { return ordinal >= 0 && ordinal < device_count ? SUCCESS : INVALID_DEVICE; }

static int check_handle(context *handle) {
    if (handle >= contexts && handle < contexts + MAX_CONTEXTS && handle->id) return SUCCESS;
    return complain(INVALID_CONTEXT, "%p was never a context", (void *)handle);
}

// NULL names the current context.
int named_context(context *handle, context **found) {
    *found = handle ? handle : top();
    if (!*found) return INVALID_CONTEXT;
    TRY(check_handle(*found));
    return (*found)->live ? SUCCESS : CONTEXT_IS_DESTROYED;
}

int current_context(context **found) {
    TRY(named_context(NULL, found));
    return (*found)->sticky;
}

uint64_t live_contexts(void) {
    uint64_t count = 0;
    for (int i = 0; i < MAX_CONTEXTS; i++) count += contexts[i].live;
    return count;
}

static void start(context *slot, int ordinal) {
    *slot = (context){.live = true, .device = ordinal, .id = ++last_id};
    slot->null_stream = open_queue(slot, false);
    slot->everything = open_queue(slot, false);
}

static void destroy(context *slot) {
    if (!slot->live) return;
    if (slot->frees) complain(0, "context %p ended while another thread was freeing in it", (void *)slot);
    synchronize(slot);
    drop_streams_and_events(slot);
    close_queues(slot);
    drop_allocations(slot);
    slot->live = false;
}

static int push(context *handle) {
    if (depth == MAX_DEPTH) return complain(OUT_OF_MEMORY, "contexts are pushed and never popped");
    stack[depth++] = handle;
    return SUCCESS;
}

// A primary context's handle outlives a reset; any other dies with its context.
static int check_bindable(context *handle) {
    TRY(check_handle(handle));
    if (handle->live || handle < contexts + MAX_DEVICES) return SUCCESS;
    return complain(CONTEXT_IS_DESTROYED, "dead context %p made current", (void *)handle);
}

EXPORT int cuDeviceGetCount(int *count) {
    ENTER();
    *count = device_count;
    return SUCCESS;
}

EXPORT int cuDeviceGet(int *found, int ordinal) {
    ENTER();
    TRY(check_device(ordinal));
    *found = ordinal;
    return SUCCESS;
}

EXPORT int cuDeviceGetName(char *name, int size, int ordinal) {
    ENTER();
    TRY(check_device(ordinal));
    snprintf(name, size, "Fake GPU %d", ordinal);
    return SUCCESS;
}

EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int ordinal) {
    ENTER();
    TRY(check_device(ordinal));
    *bytes = devices[ordinal].capacity;
    return SUCCESS;
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int ordinal) {
    ENTER();
    TRY(check_device(ordinal));
    switch (attribute) {
    case INTEGRATED: *value = mode_is("integrated"); return SUCCESS;
    case UNIFIED_ADDRESSING:
    case MANAGED_MEMORY: *value = 1; return SUCCESS;
    case CONCURRENT_MANAGED_ACCESS: *value = !mode_is("no_concurrent_access"); return SUCCESS;
    default: return complain(INVALID_VALUE, "device attribute %d is not modelled", attribute);
    }
}

EXPORT int cuDevicePrimaryCtxRetain(context **handle, int ordinal) {
    ENTER();
    TRY(check_device(ordinal));
    *handle = &contexts[ordinal];
    if (!(*handle)->live) start(*handle, ordinal);
    devices[ordinal].primary_retains++;
    return SUCCESS;
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int ordinal) {
    ENTER();
    TRY(check_device(ordinal));
    if (!devices[ordinal].primary_retains) return complain(INVALID_CONTEXT, "primary context released too often");
    if (--devices[ordinal].primary_retains == 0) destroy(&contexts[ordinal]);
    return SUCCESS;
}

EXPORT int cuDevicePrimaryCtxReset_v2(int ordinal) {
    ENTER();
    TRY(check_device(ordinal));
    destroy(&contexts[ordinal]);
    return SUCCESS;
}

EXPORT int cuCtxCreate_v2(context **handle, unsigned flags, int ordinal) {
    ENTER();
    (void)flags;
    TRY(check_device(ordinal));
    for (int i = MAX_DEVICES; i < MAX_CONTEXTS; i++) {
        if (contexts[i].live) continue;
        start(*handle = &contexts[i], ordinal);
        return push(*handle);
    }
    return OUT_OF_MEMORY;
}

EXPORT int cuCtxDestroy_v2(context *handle) {
    ENTER();
    TRY(check_handle(handle));
    if (handle < contexts + MAX_DEVICES) return INVALID_CONTEXT;
    if (!handle->live) return complain(CONTEXT_IS_DESTROYED, "context %p destroyed twice", (void *)handle);
    destroy(handle);
    if (top() == handle) depth--;
    return SUCCESS;
}

EXPORT int cuCtxGetCurrent(context **handle) {
    ENTER();
    *handle = top();
    return SUCCESS;
}

EXPORT int cuCtxSetCurrent(context *handle) {
    ENTER();
    if (handle) TRY(check_bindable(handle));
    if (depth) depth--;
    return handle ? push(handle) : SUCCESS;
}

EXPORT int cuCtxPushCurrent_v2(context *handle) {
    ENTER();
    if (!handle) return INVALID_VALUE;
    TRY(check_bindable(handle));
    return push(handle);
}

EXPORT int cuCtxPopCurrent_v2(context **handle) {
    ENTER();
    if (!depth) return INVALID_CONTEXT;
    if (handle) *handle = top();
    depth--;
    return SUCCESS;
}

// The 580 driver answers this even when the current context has been destroyed.
EXPORT int cuCtxGetDevice(int *ordinal) {
    ENTER();
    if (!top()) return INVALID_CONTEXT;
    *ordinal = top()->device;
    return SUCCESS;
}

EXPORT int cuCtxSynchronize(void) {
    ENTER();
    context *current;
    TRY(current_context(&current));
    TRY(check_no_capture_in(current));
    return synchronize(current);
}

#ifndef CUDA_11
EXPORT int cuCtxGetId(context *handle, uint64_t *id) {
    ENTER();
    TRY(named_context(handle, &handle));
    *id = handle->id;
    return SUCCESS;
}
#endif

EXPORT uint64_t fake_cuda_context_depth(void) { return depth; }
