// What only the newest Cumo has: reads through pinned memory, and cuSOLVER's lasting blocks.
#include "stand_in.h"

enum { STATUS_BYTES = 4, WORKSPACE_BYTES = 32 << 20 };

void *cumo_cuda_runtime_stage_alloc(size_t size) {
    void *pinned;
    check(cuMemHostAlloc(&pinned, size, 0));
    return pinned;
}

VALUE read_staged(const char *pointer, size_t size) {
    VALUE bytes = rb_usascii_str_new(NULL, size);
    if (!size) return bytes;
    void *stream = current_stream(), *pinned = cumo_cuda_runtime_stage_alloc(size);
    int status = cuMemcpyAsync(pinned, pointer, size, stream) ?: cuStreamSynchronize(stream);
    if (!status) memcpy(RSTRING_PTR(bytes), pinned, size);
    cuMemFreeHost(pinned);
    check(status);
    return bytes;
}

// Takes both blocks at its first use, and never frees them.
static VALUE solve(VALUE self) {
    static char *status, *workspace;
    if (!status) status = cumo_cuda_runtime_malloc(STATUS_BYTES);
    if (!workspace) workspace = cumo_cuda_runtime_malloc(WORKSPACE_BYTES);
    check(cudaMemsetAsync(status, 0, STATUS_BYTES, current_stream()));
    return Qnil;
}

void init_newest(VALUE stand_in) { rb_define_singleton_method(stand_in, "solve", solve, 0); }
