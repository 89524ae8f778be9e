// The stand-in's arrays and entry point. cumo.rb gives them element types.
#include "stand_in.h"

typedef struct {
    char *pointer;
    size_t size;
    bool reported; // to Ruby's GC; Cumo does not report index and scratch memory
} array;

static VALUE runtime_error;
static __thread void *current_stream;

void check(int status) {
    if (status) rb_raise(runtime_error, "%s (error=%d)", cudaGetErrorString(status), status);
}

static void release(array *data, void (*free_memory)(char *)) {
    char *pointer = data->pointer;
    if (!pointer) return;
    data->pointer = NULL;
    free_memory(pointer);
    if (data->reported) rb_gc_adjust_memory_usage(-(ssize_t)data->size);
}

static void finalize(void *data) {
    release(data, cumo_cuda_runtime_free_no_raise);
    xfree(data);
}

// Without RUBY_TYPED_FREE_IMMEDIATELY, so the free is a deferred finalizer.
static const rb_data_type_t array_type = {
    .wrap_struct_name = "Cumo::NArray", .function = {.dfree = finalize}, .flags = RUBY_TYPED_WB_PROTECTED};

static array *unwrap(VALUE self) { return rb_check_typeddata(self, &array_type); }
static VALUE array_new(VALUE type) { return rb_data_typed_object_zalloc(type, sizeof(array), &array_type); }

static array *with_memory(VALUE self) {
    if (!unwrap(self)->pointer) rb_raise(rb_eRuntimeError, "the array has no memory");
    return unwrap(self);
}

static VALUE array_reserve(VALUE self, VALUE size, VALUE reported) {
    array *data = unwrap(self);
    if (data->pointer) return self;
    data->size = NUM2SIZET(size);
    data->reported = RTEST(reported);
    data->pointer = cumo_cuda_runtime_malloc(data->size);
    if (data->pointer && data->reported) rb_gc_adjust_memory_usage(data->size);
    return self;
}

static VALUE array_free(VALUE self) {
    bool had_memory = unwrap(self)->pointer;
    release(unwrap(self), cumo_cuda_runtime_free);
    return had_memory ? Qtrue : Qfalse;
}

static VALUE array_address(VALUE self) { return SIZET2NUM((size_t)unwrap(self)->pointer); }

static VALUE array_fill_bytes(VALUE self, VALUE byte) {
    array *data = with_memory(self);
    check(cudaMemsetAsync(data->pointer, NUM2INT(byte), data->size, current_stream));
    return self;
}

static VALUE array_store_binary(VALUE self, VALUE bytes) {
    array *data = with_memory(self);
    if ((size_t)RSTRING_LEN(StringValue(bytes)) != data->size) rb_raise(rb_eArgError, "the sizes differ");
    check(cudaDeviceSynchronize());
    memcpy(data->pointer, RSTRING_PTR(bytes), data->size);
    return self;
}

static VALUE array_to_binary(VALUE self) {
    array *data = with_memory(self);
    check(cudaDeviceSynchronize());
    VALUE bytes = rb_str_new(data->pointer, data->size);
    RB_GC_GUARD(self);
    return bytes;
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

#ifdef WITH_STREAMS
static char *plan;

void *cumo_cuda_stream(void) { return current_stream; }

void cumo_cuda_cufft_drop_plans(void) {
    char *dropped = plan;
    plan = NULL;
    if (dropped) cumo_cuda_runtime_free_no_raise(dropped);
}

static VALUE set_stream(VALUE self, VALUE handle) {
    current_stream = (void *)NUM2SIZET(handle);
    return handle;
}

static VALUE keep_plan(VALUE self, VALUE size) {
    cumo_cuda_cufft_drop_plans();
    plan = cumo_cuda_runtime_malloc(NUM2SIZET(size));
    return Qnil;
}

static VALUE has_plan(VALUE self) { return plan ? Qtrue : Qfalse; }
#endif

static void init_arrays(VALUE cumo) {
    VALUE type = rb_define_class_under(cumo, "NArray", rb_cObject);
    rb_define_alloc_func(type, array_new);
    rb_define_private_method(type, "reserve", array_reserve, 2);
    rb_define_method(type, "free", array_free, 0);
    rb_define_method(type, "address", array_address, 0);
    rb_define_method(type, "fill_bytes", array_fill_bytes, 1);
    rb_define_method(type, "store_binary", array_store_binary, 1);
    rb_define_method(type, "to_binary", array_to_binary, 0);
}

void Init_cumo(void) {
    rb_ext_ractor_safe(true);
    const char *version = getenv("STAND_IN_CUMO_VERSION") ?: "0.5.9";
    VALUE cumo = rb_define_module("Cumo");
    rb_define_const(cumo, "VERSION", rb_str_new_cstr(version));
    init_arrays(cumo);

    VALUE cuda = rb_define_module_under(cumo, "CUDA");
    rb_define_singleton_method(rb_define_module_under(cuda, "Driver"), "cuCtxGetCurrent", get_context, 0);
    void *context;
    int status = cuInit(0);
    if (status) rb_raise(rb_define_class_under(cuda, "DriverError", rb_eStandardError), "cuInit gave %d", status);
    cuCtxCreate_v2(&context, 0, 0);

    VALUE stand_in = rb_define_module_under(cumo, "StandIn");
    init_own_pool(cuda, stand_in, version);
#ifdef WITH_STREAMS
    rb_define_singleton_method(stand_in, "stream=", set_stream, 1);
    rb_define_singleton_method(stand_in, "keep_plan", keep_plan, 1);
    rb_define_singleton_method(stand_in, "plan?", has_plan, 0);
#endif

    VALUE runtime = rb_define_module_under(cuda, "Runtime");
    runtime_error = rb_define_class_under(cuda, "RuntimeError", rb_eStandardError);
    rb_define_singleton_method(runtime, "cudaGetDevice", get_device, 0);
    rb_define_singleton_method(runtime, "cudaGetDeviceCount", get_device_count, 0);
    rb_define_singleton_method(runtime, "cudaSetDevice", set_device, 1);
    rb_define_singleton_method(runtime, "cudaDeviceSynchronize", device_synchronize, 0);
}
