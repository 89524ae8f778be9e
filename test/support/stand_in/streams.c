// The current stream and the FFT plans of a Cumo that has them.
#include "stand_in.h"

#ifndef WITH_STREAMS
void *current_stream(void) { return NULL; }
void init_streams(VALUE stand_in) {}
#else

#ifdef NEWEST
// It belongs to the Ruby thread, and is a box that holds the handle, or nil once that is destroyed.
void *current_stream(void) {
    VALUE box = rb_attr_get(rb_thread_current(), rb_intern("stand_in_stream"));
    if (NIL_P(box)) return NULL;
    if (NIL_P(rb_ary_entry(box, 0))) rb_raise(rb_eArgError, "the current stream has been destroyed");
    return (void *)NUM2SIZET(rb_ary_entry(box, 0));
}

static VALUE set_stream(VALUE self, VALUE handle) {
    rb_ivar_set(rb_thread_current(), rb_intern("stand_in_stream"), rb_ary_new_from_args(1, handle));
    return handle;
}

static VALUE lose_stream(VALUE self) { return set_stream(self, Qnil); }
#else
static __thread void *stream;

void *current_stream(void) { return stream; }

static VALUE set_stream(VALUE self, VALUE handle) {
    stream = (void *)NUM2SIZET(handle);
    return handle;
}
#endif

void *cumo_cuda_stream(void) { return current_stream(); }

// The newest Cumo's plans hold no pool memory.
#ifndef NEWEST
static char *plan;

void cumo_cuda_cufft_drop_plans(void) {
    char *dropped = plan;
    plan = NULL;
    if (dropped) cumo_cuda_runtime_free_no_raise(dropped);
}

static VALUE keep_plan(VALUE self, VALUE size) {
    cumo_cuda_cufft_drop_plans();
    plan = cumo_cuda_runtime_malloc(NUM2SIZET(size));
    return Qnil;
}

static VALUE has_plan(VALUE self) { return plan ? Qtrue : Qfalse; }
#endif

void init_streams(VALUE stand_in) {
    rb_define_singleton_method(stand_in, "stream=", set_stream, 1);
#ifdef NEWEST
    rb_define_singleton_method(stand_in, "lose_stream", lose_stream, 0);
#else
    rb_define_singleton_method(stand_in, "keep_plan", keep_plan, 1);
    rb_define_singleton_method(stand_in, "plan?", has_plan, 0);
#endif
}
#endif
