// Streams and events. A handle is the address of the lowest free slot, so handles come back at once.
#include "fake.h"

enum { NON_BLOCKING = 1 };

typedef struct {
    context *context; // NULL marks a free slot
    mark recorded;
    bool watched; // recorded by the idle thread
} event;

// A destroyed stream's queue lives on until its work has run; only the handle is free.
static queue *streams[MAX_QUEUES];
static event events[MAX_EVENTS];
static uint64_t stream_count, event_count;

static __thread struct {
    uint64_t context_id, queue_id;
    queue *queue;
} per_thread[MAX_CONTEXTS];

uint64_t live_streams(void) { return stream_count; }
uint64_t live_events(void) { return event_count; }

static pthread_key_t thread_end;

static void close_per_thread_queues(void *unused) {
    (void)unused;
    CONTROL();
    for (int i = 0; i < MAX_CONTEXTS && per_thread[i].queue; i++)
        if (per_thread[i].queue->id == per_thread[i].queue_id) per_thread[i].queue->open = false;
}

__attribute__((constructor)) static void watch_threads(void) { pthread_key_create(&thread_end, close_per_thread_queues); }

static queue *per_thread_queue(context *owner) {
    int i = 0;
    while (i < MAX_CONTEXTS - 1 && per_thread[i].queue && per_thread[i].context_id != owner->id) i++;
    if (per_thread[i].context_id != owner->id) {
        per_thread[i].queue = open_queue(owner, true);
        per_thread[i].queue_id = per_thread[i].queue->id;
        per_thread[i].context_id = owner->id;
        pthread_setspecific(thread_end, per_thread);
    }
    return per_thread[i].queue;
}

static int check_stream(queue **slot) {
    if (slot >= streams && slot < streams + MAX_QUEUES && *slot) return SUCCESS;
    return complain(INVALID_HANDLE, "dead or unknown stream %p", (void *)slot);
}

static int check_event(event *slot) {
    if (slot >= events && slot < events + MAX_EVENTS && slot->context) return SUCCESS;
    return complain(INVALID_HANDLE, "dead or unknown event %p", (void *)slot);
}

int find_queue(void *stream, queue **found) {
    if ((uintptr_t)stream > PER_THREAD_STREAM) {
        TRY(check_stream(stream));
        *found = *(queue **)stream;
        return (*found)->context->sticky;
    }
    context *current;
    TRY(current_context(&current));
    *found = (uintptr_t)stream == PER_THREAD_STREAM ? per_thread_queue(current) : current->null_stream;
    return SUCCESS;
}

static void drop_stream(queue **slot) {
    (*slot)->open = false;
    *slot = NULL;
    stream_count--;
}

static void drop_event(event *slot) {
    slot->context = NULL;
    event_count--;
}

void drop_streams_and_events(context *owner) {
    for (int i = 0; i < MAX_QUEUES; i++)
        if (streams[i] && streams[i]->context == owner) drop_stream(&streams[i]);
    for (int i = 0; i < MAX_EVENTS; i++)
        if (events[i].context == owner) drop_event(&events[i]);
}

EXPORT int cuStreamCreate(queue ***handle, unsigned flags) {
    ENTER();
    context *current;
    TRY(current_context(&current));
    if (flags > NON_BLOCKING) return INVALID_VALUE;
    queue *opened = open_queue(current, flags != NON_BLOCKING);
    queue **slot = streams;
    while (*slot) slot++;
    *slot = opened;
    *handle = slot;
    stream_count++;
    return SUCCESS;
}

EXPORT int cuStreamDestroy_v2(queue **handle) {
    ENTER();
    TRY(check_stream(handle));
    drop_stream(handle);
    return SUCCESS;
}

EXPORT int cuStreamSynchronize(void *stream) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    TRY(check_not_captured(target) ?: check_capture_mode());
    reach(record(target));
    return target->context->sticky;
}

EXPORT int cuStreamQuery(void *stream) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    TRY(check_not_captured(target) ?: check_capture_mode());
    return target->head ? NOT_READY : SUCCESS;
}

EXPORT int cuStreamWaitEvent(void *stream, event *awaited, unsigned flags) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    TRY(check_event(awaited));
    TRY(check_not_captured(target));
    if (flags) return INVALID_VALUE;
    submit(target, (work){0}, awaited->recorded);
    return SUCCESS;
}

EXPORT int cuStreamGetCtx(void *stream, context **owner) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    *owner = target->context;
    return SUCCESS;
}

EXPORT int cuEventCreate(event **handle, unsigned flags) {
    ENTER();
    (void)flags;
    context *current;
    TRY(current_context(&current));
    if (event_count == MAX_EVENTS) return complain(OUT_OF_MEMORY, "events are made and never destroyed");
    event *slot = events;
    while (slot->context) slot++;
    *slot = (event){.context = current};
    *handle = slot;
    event_count++;
    return SUCCESS;
}

EXPORT int cuEventDestroy_v2(event *handle) {
    ENTER();
    TRY(check_event(handle));
    drop_event(handle);
    return SUCCESS;
}

static bool on_idle_thread(void) {
    char name[16];
    return pthread_getname_np(pthread_self(), name, sizeof name) == 0 && strcmp(name, "cumo_pool idle") == 0;
}

EXPORT int cuEventRecord(event *handle, void *stream) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    TRY(check_event(handle));
    if (handle->context != target->context)
        return complain(INVALID_HANDLE, "event %p recorded on a stream of another context", (void *)handle);
    // CUDA would capture the event, and a later query of it would break the capture.
    TRY(check_not_captured(target));
    handle->recorded = record(target);
    handle->watched = on_idle_thread();
    return SUCCESS;
}

EXPORT int cuEventQuery(event *handle) {
    ENTER();
    TRY(check_event(handle));
    TRY(handle->context->sticky ?: check_capture_mode());
    mark point = handle->recorded;
    if (!point.queue || point.queue->done >= point.count) return SUCCESS;
    // The idle thread sleeps between its queries, and a card would work meanwhile.
    if (handle->watched) reach_unless_stalled(point);
    return NOT_READY;
}

EXPORT int cuEventSynchronize(event *handle) {
    ENTER();
    TRY(check_event(handle));
    TRY(check_capture_mode());
    context *owner = handle->context;
    reach(handle->recorded);
    return owner->sticky;
}

#ifndef CUDA_11
EXPORT int cuStreamGetId(void *stream, uint64_t *id) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    if (is_capturing(target)) return check_not_captured(target);
    *id = target->id;
    return SUCCESS;
}

EXPORT int cuCtxRecordEvent(context *owner, event *handle) {
    ENTER();
    TRY(named_context(owner, &owner));
    TRY(owner->sticky ?: check_no_capture_in(owner));
    TRY(check_event(handle));
    if (handle->context != owner) return complain(INVALID_HANDLE, "event %p is of another context", (void *)handle);
    handle->recorded = record_everything(owner);
    return SUCCESS;
}
#endif
