// The stand-in's entry point, and its few calls of the CUDA runtime.
#include "stand_in.h"

static VALUE runtime_error;

void check(int status) {
    if (status) rb_raise(runtime_error, "%s (error=%d)", cudaGetErrorString(status), status);
}

bool cumo_cuda_runtime_error_flag_get(int *flag) {
    check(cudaDeviceSynchronize());
    return *flag;
}

static VALUE get_int(int (*query)(int *)) {
    int value;
    check(query(&value));
    return INT2NUM(value);
}

static VALUE get_device(VALUE self) { return get_int(cudaGetDevice); }
static VALUE get_device_count(VALUE self) { return get_int(cudaGetDeviceCount); }

static VALUE set_device(VALUE self, VALUE device) {
    check(cudaSetDevice(NUM2INT(device)));
    return Qnil;
}

static VALUE device_synchronize(VALUE self) {
    check(cudaDeviceSynchronize());
    return Qnil;
}

static VALUE get_context(VALUE self) {
    void *context;
    check(cuCtxGetCurrent(&context));
    return SIZET2NUM((size_t)context);
}

void Init_cumo(void) {
    rb_ext_ractor_safe(true);
    VALUE cumo = rb_define_module("Cumo");
    if (!IS_NEWEST) rb_define_const(cumo, "VERSION", rb_str_new_cstr("0.5.9"));
    init_arrays(cumo);

    VALUE cuda = rb_define_module_under(cumo, "CUDA");
    rb_define_singleton_method(rb_define_module_under(cuda, "Driver"), "cuCtxGetCurrent", get_context, 0);
    void *context;
    int status = cuInit(0);
    if (status) rb_raise(rb_define_class_under(cuda, "DriverError", rb_eStandardError), "cuInit gave %d", status);
    if (IS_NEWEST) cudaSetDevice(0);
    else cuCtxCreate_v2(&context, 0, 0);

    VALUE stand_in = rb_define_module_under(cumo, "StandIn");
    init_own_pool(cuda, stand_in);

    VALUE runtime = rb_define_module_under(cuda, "Runtime");
    runtime_error = rb_define_class_under(cuda, "RuntimeError", rb_eStandardError);
    rb_define_singleton_method(runtime, "cudaGetDevice", get_device, 0);
    rb_define_singleton_method(runtime, "cudaGetDeviceCount", get_device_count, 0);
    rb_define_singleton_method(runtime, "cudaSetDevice", set_device, 1);
    rb_define_singleton_method(runtime, "cudaDeviceSynchronize", device_synchronize, 0);
#ifdef NEWEST
    init_streams(runtime);
    init_newest(stand_in);
#endif
}
