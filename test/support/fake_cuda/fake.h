// A libcuda for tests. It is strict wherever NVIDIA's documentation lets the real one be, and it
// complains on stderr about calls that would be undefined on a card.
//
//   control.c   the lock, call counts, injected errors, complaints, fork and exit
//   context.c   devices and contexts
//   memory.c    allocations, copies and the card's capacity
//   queue.c     work that waits until something synchronises
//   stream.c    streams and events
//   capture.c   stream capture, and the calls that break one
//   kernel.c    host versions of the kernels in ../kernels.ptx
//
// Functions named cu* are the driver's; those named fake_cuda_* are for ../fake_driver.rb.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    DEINITIALIZED = 4,
    STUB_LIBRARY = 34,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    CONTEXT_IS_DESTROYED = 709,
};

enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
enum { MAX_DEVICES = 8, MAX_CONTEXTS = 64, MAX_QUEUES = 8192, MAX_EVENTS = 65536 };

// Opens every driver function. It holds the one lock until the function returns, counts the call,
// and returns early with an injected error or because the driver is not usable.
#define ENTER()                                                       \
    __attribute__((cleanup(leave))) int entered = enter(__func__); \
    if (entered) return entered
// Opens every fake_cuda_* function: the lock alone.
#define CONTROL() __attribute__((cleanup(leave))) int entered = pthread_mutex_lock(&lock)
#define TRY(call)                  \
    do {                           \
        int status = (call);       \
        if (status) return status; \
    } while (0)

typedef struct queue queue;

typedef struct {
    bool live;
    int device;
    int sticky; // the error of a faulted kernel, which every later call repeats
    int frees;  // that are waiting for its work
    uint64_t id;
    queue *null_stream;
    queue *everything; // holds only the marks made by cuCtxRecordEvent
} context;

// A point in a queue: reached once `count` pieces of its work have run.
typedef struct {
    queue *queue;
    uint64_t count;
} mark;

typedef struct work {
    struct work *next;
    void (*run)(const struct work *); // NULL when it only waits
    context *context;
    uint64_t to, from, size, value;
    void *staged; // a copy of pageable source memory, freed with the work
    size_t wait_count;
    mark *waits;
} work;

// `submitted` and `done` only grow, also when a slot is reused, so old marks stay reached.
struct queue {
    bool open, blocking, stalled;
    context *context;
    uint64_t id, submitted, done, newest;
    work *head, *tail;
};

typedef struct {
    uint64_t capacity, taken_by_others;
    uint64_t resident; // device memory, and managed memory that was prefetched or used by the card
    uint64_t held, peak; // device and managed memory, resident or not
    int primary_retains;
} device;

// control.c
extern pthread_mutex_t lock;
extern int device_count;
extern device devices[MAX_DEVICES];
int enter(const char *function);
void leave(int *unused);
bool mode_is(const char *name);
int complain(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

// capture.c
bool is_capturing(const queue *target);
int check_capture_mode(void);
int check_no_capture_in(const context *owner);
int check_capturable(const queue *target);
int check_not_captured(const queue *target);

// context.c
int current_context(context **found);
int named_context(context *handle, context **found);
uint64_t live_contexts(void);

// memory.c
void *bytes_on_card(context *user, uint64_t address, uint64_t size);
void run_fill(const work *fill);
void run_copy(const work *copy);
void drop_allocations(context *owner);
uint64_t live_allocations(void);

// queue.c
queue *open_queue(context *owner, bool blocking);
void submit(queue *target, work item, mark also_after);
mark record(queue *target);
mark record_everything(context *owner);
void reach(mark point);
bool reach_unless_stalled(mark point);
int synchronize(context *owner);
void close_queues(context *owner);
uint64_t pending_work(void);

// stream.c
int find_queue(void *stream, queue **found);
void drop_streams_and_events(context *owner);
uint64_t live_streams(void);
uint64_t live_events(void);
