// Streams, events, page-locked memory and kernel launches, as the newest Cumo's Runtime and Driver have them.
#include "stand_in.h"

#define HANDLE(value) ((void *)NUM2SIZET(value))
#define NUMBER(handle) SIZET2NUM((size_t)(handle))

// It belongs to the Ruby thread, and asking for it never raises.
void *cumo_cuda_stream(void) {
    VALUE handle = rb_attr_get(rb_thread_current(), rb_intern("stand_in_stream"));
    return NIL_P(handle) ? NULL : HANDLE(handle);
}

static VALUE get_stream(VALUE self) { return NUMBER(cumo_cuda_stream()); }
static VALUE set_stream(VALUE self, VALUE handle) {
    return rb_ivar_set(rb_thread_current(), rb_intern("stand_in_stream"), handle);
}

#define ON_HANDLE(name) \
    static VALUE rb_##name(VALUE self, VALUE handle) { return check(name(HANDLE(handle))), Qnil; }
ON_HANDLE(cudaStreamSynchronize)
ON_HANDLE(cudaStreamDestroy)
ON_HANDLE(cudaFreeHost)

static VALUE create_stream(VALUE self, VALUE flags) {
    void *stream;
    check(cudaStreamCreateWithFlags(&stream, NUM2UINT(flags)));
    return NUMBER(stream);
}

// Orders `later` after what `earlier` has queued.
static VALUE order(VALUE self, VALUE earlier, VALUE later) {
    void *event;
    check(cuEventCreate(&event, NO_TIMING));
    check(cuEventRecord(event, HANDLE(earlier)) ?: cuStreamWaitEvent(HANDLE(later), event, 0) ?: cuEventDestroy_v2(event));
    return Qnil;
}

// Ruby is not told of these bytes.
static VALUE host_alloc(VALUE self, VALUE size) {
    void *pinned;
    check(cudaHostAlloc(&pinned, NUM2SIZET(size), 0));
    return NUMBER(pinned);
}

static VALUE pinned_read(VALUE self, VALUE pinned, VALUE size) { return rb_str_new(HANDLE(pinned), NUM2LONG(size)); }
static VALUE pinned_write(VALUE self, VALUE pinned, VALUE bytes) {
    memcpy(HANDLE(pinned), RSTRING_PTR(bytes), RSTRING_LEN(bytes));
    return Qnil;
}

static VALUE copy_in(VALUE self, VALUE pinned, VALUE array, VALUE stream) {
    check(cudaMemcpyAsync(for_writing(array), HANDLE(pinned), bytes_of(array), COPY_TO_CARD, HANDLE(stream)));
    return Qnil;
}

static VALUE copy_out(VALUE self, VALUE pinned, VALUE array, VALUE stream) {
    check(cudaMemcpyAsync(HANDLE(pinned), for_reading(array), bytes_of(array), COPY_TO_HOST, HANDLE(stream)));
    return Qnil;
}

// The fake driver's kernel that copies. It keeps neither operand.
static VALUE launch_copy(VALUE self, VALUE to, VALUE from, VALUE stream) {
    void *module, *function, *operands[] = {for_writing(to), for_reading(from)};
    size_t bytes = bytes_of(from), delay = 0;
    void *parameters[] = {&operands[0], &operands[1], &bytes, &delay};
    check(cuModuleLoadData(&module, "") ?: cuModuleGetFunction(&function, module, "slow_copy"));
    check(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, HANDLE(stream), parameters, NULL));
    return Qnil;
}

void init_streams(VALUE runtime) {
    rb_define_singleton_method(runtime, "current_stream", get_stream, 0);
    rb_define_singleton_method(runtime, "current_stream=", set_stream, 1);
    rb_define_singleton_method(runtime, "cudaStreamCreateWithFlags", create_stream, 1);
    rb_define_singleton_method(runtime, "cudaStreamSynchronize", rb_cudaStreamSynchronize, 1);
    rb_define_singleton_method(runtime, "cudaStreamDestroy", rb_cudaStreamDestroy, 1);
    rb_define_singleton_method(runtime, "cudaHostAlloc", host_alloc, 1);
    rb_define_singleton_method(runtime, "cudaFreeHost", rb_cudaFreeHost, 1);
    rb_define_singleton_method(runtime, "order", order, 2);
    rb_define_singleton_method(runtime, "pinned_read", pinned_read, 2);
    rb_define_singleton_method(runtime, "pinned_write", pinned_write, 2);
    rb_define_singleton_method(runtime, "copy_in", copy_in, 3);
    rb_define_singleton_method(runtime, "copy_out", copy_out, 3);
    rb_define_singleton_method(runtime, "launch_copy", launch_copy, 3);
}
