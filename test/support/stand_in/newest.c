// What each native thread of the newest Cumo keeps until it ends: a staging buffer, and cuSOLVER's blocks.
#include "stand_in.h"

#include <pthread.h>

enum { STATUS_BYTES = 4, WORKSPACE_BYTES = 32 << 20, STAGE_BYTES = 64 << 10 };

typedef struct {
    void *stage;
    char *status, *workspace;
} belongings;

static pthread_key_t key;

// It runs without the GVL.
static void drop_belongings(void *data) {
    belongings *own = data;
    if (own->stage) cudaFreeHost(own->stage);
    if (own->status) cumo_cuda_runtime_free_no_raise(own->status);
    if (own->workspace) cumo_cuda_runtime_free_no_raise(own->workspace);
    free(own);
}

static belongings *own(void) {
    if (!pthread_getspecific(key)) pthread_setspecific(key, calloc(1, sizeof(belongings)));
    return pthread_getspecific(key);
}

void *cumo_cuda_runtime_stage_alloc(void) {
    if (!own()->stage) check(cudaHostAlloc(&own()->stage, STAGE_BYTES, 0));
    return own()->stage;
}

// On a stream of the program's, it first waits for the whole device.
void read_by_driver(void *to, const char *from, size_t size) {
    void *stream = cumo_cuda_stream(), *stage = cumo_cuda_runtime_stage_alloc();
    if (stream) check(cudaDeviceSynchronize());
    for (size_t done = 0; done < size; done += STAGE_BYTES) {
        size_t piece = size - done < STAGE_BYTES ? size - done : STAGE_BYTES;
        check(cudaMemcpyAsync(stage, from + done, piece, COPY_TO_HOST, stream) ?: cudaStreamSynchronize(stream));
        memcpy((char *)to + done, stage, piece);
    }
}

static VALUE solve(VALUE self) {
    if (!own()->status) own()->status = cumo_cuda_runtime_malloc(STATUS_BYTES);
    if (!own()->workspace) own()->workspace = cumo_cuda_runtime_malloc(WORKSPACE_BYTES);
    check(cudaMemsetAsync(own()->status, 0, STATUS_BYTES, cumo_cuda_stream()));
    return Qnil;
}

void init_newest(VALUE stand_in) {
    pthread_key_create(&key, drop_belongings);
    rb_define_singleton_method(stand_in, "solve", solve, 0);
}
