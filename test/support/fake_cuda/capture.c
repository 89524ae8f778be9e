// Stream capture, and the calls that break one. Captured work is dropped: no graph is ever launched.
#include "fake.h"

enum { GLOBAL, THREAD_LOCAL, RELAXED };
enum { NONE, ACTIVE, BROKEN };
enum { MAX_CAPTURES = 16, ILLEGAL_STATE = 401, UNSUPPORTED = 900, INVALIDATED = 901, IMPLICIT = 906 };

typedef struct {
    queue *queue;
    int status, mode;
    pthread_t thread;
} capture;

static capture captures[MAX_CAPTURES];
static int count;
static __thread int thread_mode;

#define EACH(each) for (capture *each = captures; each < captures + count; each++)

static capture *capture_of(const queue *target) {
    EACH(each) if (each->queue == target) return each;
    return NULL;
}

static bool is_implicit(const capture *each, const queue *target) {
    return each->queue->blocking && each->queue->context->null_stream == target;
}

static int invalidate(capture *each, int status) {
    each->status = BROKEN;
    return status;
}

bool is_capturing(const queue *target) { return capture_of(target); }

// For a call that CUDA counts as potentially unsafe.
int check_capture_mode(void) {
    int status = SUCCESS;
    EACH(each) {
        bool own = pthread_equal(each->thread, pthread_self()) && each->mode != RELAXED;
        if (thread_mode != RELAXED && (own || (thread_mode == GLOBAL && each->mode == GLOBAL)))
            status = invalidate(each, UNSUPPORTED);
    }
    return status;
}

// For a call that covers every stream of a context. No mode allows it.
int check_no_capture_in(const context *owner) {
    int status = SUCCESS;
    EACH(each) if (each->queue->context == owner) status = invalidate(each, UNSUPPORTED);
    return status;
}

// For work that can be captured. Work on the null stream would have to wait for a blocking stream's capture.
int check_capturable(const queue *target) {
    int status = SUCCESS;
    EACH(each) if (is_implicit(each, target)) status = invalidate(each, IMPLICIT);
    return status;
}

// For a call on a stream that cannot be captured.
int check_not_captured(const queue *target) {
    capture *found = capture_of(target);
    return found ? invalidate(found, UNSUPPORTED) : check_capturable(target);
}

EXPORT int cuStreamBeginCapture_v2(void *stream, int mode) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    if (target == target->context->null_stream) return UNSUPPORTED;
    if (capture_of(target) || count == MAX_CAPTURES) return ILLEGAL_STATE;
    captures[count++] = (capture){target, ACTIVE, mode, pthread_self()};
    return SUCCESS;
}

EXPORT int cuStreamEndCapture(void *stream, void **graph) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    capture *found = capture_of(target);
    if (!found) return ILLEGAL_STATE;
    *graph = found->status == ACTIVE ? target : NULL;
    *found = captures[--count];
    return *graph ? SUCCESS : INVALIDATED;
}

EXPORT int cuGraphDestroy(void *graph) {
    ENTER();
    return graph ? SUCCESS : INVALID_VALUE;
}

EXPORT int cuStreamIsCapturing(void *stream, int *status) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    EACH(each) if (is_implicit(each, target)) return IMPLICIT;
    *status = capture_of(target) ? capture_of(target)->status : NONE;
    return SUCCESS;
}

EXPORT int cuThreadExchangeStreamCaptureMode(int *mode) {
    ENTER();
    if (*mode < GLOBAL || *mode > RELAXED) return INVALID_VALUE;
    int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return SUCCESS;
}
