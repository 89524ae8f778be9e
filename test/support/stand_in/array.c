// The stand-in's arrays and views. cumo.rb gives them element types.
#include "stand_in.h"

typedef struct {
    size_t size; // in elements
    size_t bytes;
    char *pointer; // of an array, once it has memory
    bool reported; // to Ruby's GC; Cumo does not report index and scratch memory
    VALUE base;    // of a view, and otherwise 0
    size_t offset;
    bool borrowed; // from a frozen String
    char *indices; // of a view that has them
} array;

enum { INDEX_BYTES = 8, MOST_WRITTEN_BY_HOST = 512, SCRATCH_BLOCKS = 4 };

static void release(array *data, void (*free_memory)(char *)) {
    char *pointer = data->pointer;
    if (!pointer || data->borrowed) return;
    data->pointer = NULL;
    free_memory(pointer);
    if (data->reported) rb_gc_adjust_memory_usage(-(ssize_t)data->bytes);
}

static size_t index_bytes(const array *data) { return data->indices ? data->size * INDEX_BYTES : 0; }

static void finalize(void *data) {
    release(data, cumo_cuda_runtime_free_no_raise);
    if (((array *)data)->indices) cumo_cuda_runtime_free_no_raise(((array *)data)->indices);
    xfree(data);
}

static size_t memsize(const void *data) {
    const array *self = data;
    return sizeof(array) + (self->pointer ? self->bytes : 0) + index_bytes(self);
}

static void mark_base(void *data) { rb_gc_mark(((array *)data)->base); }

// Without RUBY_TYPED_FREE_IMMEDIATELY, so the free is a deferred finalizer.
const rb_data_type_t cumo_na_data_type = {.wrap_struct_name = "Cumo::NArray"};
static const rb_data_type_t view_type = {
    .wrap_struct_name = "Cumo::NArrayView",
    .function = {.dmark = mark_base, .dfree = finalize, .dsize = memsize},
    .parent = &cumo_na_data_type};
// Cumo does not ask for write-barrier protection. From 3.3 Ruby gives it anyway, for want of a mark function.
static const rb_data_type_t array_type = {
    .wrap_struct_name = "Cumo::Array",
    .function = {.dfree = finalize, .dsize = memsize},
    .parent = &cumo_na_data_type,
    .flags = RUBY_TYPED_FROZEN_SHAREABLE};

static array *unwrap(VALUE self) {
#ifdef INLINE_CHECKS
    if (!RB_TYPE_P(self, T_DATA) || RTYPEDDATA_TYPE(self)->parent != &cumo_na_data_type) rb_raise(rb_eTypeError, "no array");
    return RTYPEDDATA_DATA(self);
#else
    array *data;
    TypedData_Get_Struct(self, array, &cumo_na_data_type, data);
    return data;
#endif
}

static VALUE wrap(VALUE class, const rb_data_type_t *type) { return TypedData_Wrap_Struct(class, type, ZALLOC(array)); }
static VALUE array_new(VALUE class) { return wrap(class, &array_type); }
static VALUE owner(VALUE self) { return unwrap(self)->base ?: self; }

char *cumo_na_get_pointer(VALUE self) { return unwrap(owner(self))->pointer; }

size_t bytes_of(VALUE self) { return unwrap(self)->bytes; }
static VALUE pending_scalar(VALUE self) { return rb_attr_get(self, rb_intern("pending_scalar")); }

// A scalar from `cast` gets its memory at its first use.
char *for_reading(VALUE self) {
    VALUE base = owner(self);
    if (!unwrap(base)->pointer && unwrap(self)->bytes) {
        if (NIL_P(pending_scalar(base))) rb_raise(rb_eRuntimeError, "cannot read unallocated NArray");
        rb_funcall(base, rb_intern("allocate"), 0);
    }
    return unwrap(base)->pointer + unwrap(self)->offset;
}

// An array gets its memory when it is first written. Through a view it does not.
char *for_writing(VALUE self) {
    if (OBJ_FROZEN(self) || OBJ_FROZEN(owner(self))) rb_raise(rb_eRuntimeError, "cannot write to frozen NArray.");
    if (unwrap(owner(self))->borrowed) rb_raise(rb_eNotImpError, "the stand-in does not copy on write");
    if (!unwrap(self)->base && !unwrap(self)->pointer) rb_funcall(self, rb_intern("allocate"), 0);
    return for_reading(self);
}

static VALUE array_measure(VALUE self, VALUE size, VALUE bytes) {
    unwrap(self)->size = NUM2SIZET(size);
    unwrap(self)->bytes = NUM2SIZET(bytes);
    return self;
}

static VALUE array_slice(VALUE self, VALUE offset, VALUE size, VALUE bytes) {
    VALUE base = owner(self), view = wrap(rb_obj_class(self), &view_type);
    unwrap(view)->base = base;
    unwrap(view)->offset = unwrap(self)->offset + NUM2SIZET(offset);
    return array_measure(view, size, bytes);
}

static VALUE array_own_indices(VALUE self) {
    array *data = unwrap(self);
    data->indices = cumo_cuda_runtime_malloc(data->size * INDEX_BYTES);
    return self;
}

static VALUE array_borrow(VALUE self, VALUE bytes) {
    rb_ivar_set(self, rb_intern("source"), rb_str_freeze(bytes));
    rb_gc_register_mark_object(bytes); // so that compaction does not move a short one's bytes
    unwrap(self)->pointer = RSTRING_PTR(bytes);
    unwrap(self)->borrowed = true;
    return self;
}

static VALUE array_reserve(VALUE self, VALUE reported) {
    array *data = unwrap(owner(self));
    if (data->pointer) return self;
    data->reported = RTEST(reported);
    data->pointer = cumo_cuda_runtime_malloc(data->bytes);
    if (data->pointer && data->reported) rb_gc_adjust_memory_usage(data->bytes);
    VALUE scalar = pending_scalar(self);
    if (NIL_P(scalar)) return self;
    // Cumo fills it by a kernel, and then waits.
    for (size_t index = 0; index < data->bytes; index++)
        check(cudaMemsetAsync(data->pointer + index, RSTRING_PTR(scalar)[index], 1, cumo_cuda_stream()));
    rb_ivar_set(self, rb_intern("pending_scalar"), Qnil);
    check(cudaDeviceSynchronize());
    return self;
}

static VALUE array_defer(VALUE self, VALUE bytes) { return rb_ivar_set(self, rb_intern("pending_scalar"), bytes), self; }
static VALUE array_allocate(VALUE self) { return array_reserve(self, Qtrue); }

static VALUE array_free(VALUE self) {
    if (IS_NEWEST) rb_check_frozen(self);
    bool had_memory = unwrap(self)->pointer && !unwrap(self)->borrowed;
    release(unwrap(self), cumo_cuda_runtime_free);
    return had_memory ? Qtrue : Qfalse;
}

static VALUE array_size(VALUE self) { return SIZET2NUM(unwrap(self)->size); }
static VALUE array_byte_size(VALUE self) { return SIZET2NUM(unwrap(self)->bytes); }
static VALUE array_address(VALUE self) { return SIZET2NUM((size_t)unwrap(owner(self))->pointer + unwrap(self)->offset); }

static VALUE array_inspect(VALUE self) {
    const char *state = unwrap(owner(self))->pointer ? "" : "(empty)";
    return rb_sprintf("%" PRIsVALUE "#shape=[%zu]%s", rb_obj_class(self), unwrap(self)->size, state);
}

static VALUE array_fill_bytes(VALUE self, VALUE byte) {
    check(cudaMemsetAsync(for_writing(self), NUM2INT(byte), unwrap(self)->bytes, cumo_cuda_stream()));
    return self;
}

static VALUE array_store_binary(VALUE self, VALUE bytes) {
    size_t length = unwrap(self)->bytes;
    if ((size_t)RSTRING_LEN(StringValue(bytes)) != length) rb_raise(rb_eArgError, "the sizes differ");
    char *pointer = for_writing(self);
    if (IS_NEWEST && length > MOST_WRITTEN_BY_HOST) {
        void *stream = cumo_cuda_stream();
        check(cudaMemcpyAsync(pointer, RSTRING_PTR(bytes), length, COPY_TO_CARD, stream) ?: cudaStreamSynchronize(stream));
    } else {
        check(cudaDeviceSynchronize());
        memcpy(pointer, RSTRING_PTR(bytes), length);
    }
    return self;
}

// Cumo's `from_binary` waits in a method of the class, and not of the array.
static VALUE array_fill_new(VALUE class, VALUE array, VALUE bytes) { return array_store_binary(array, bytes); }

// It takes the address first, and then calls Ruby for each byte, as Cumo's `store` of a Ruby Array does.
static VALUE array_store_bytes(VALUE self, VALUE values) {
    char *pointer = for_writing(self);
    check(cudaDeviceSynchronize());
    for (long index = 0, bytes = unwrap(self)->bytes; index < RARRAY_LEN(values) && index < bytes; index++)
        pointer[index] = NUM2INT(rb_ary_entry(values, index));
    return self;
}

// The host reads in place, as in Cumo's `map`.
static VALUE array_each_byte(VALUE self) {
    size_t bytes = unwrap(self)->bytes;
    unsigned char *pointer = (unsigned char *)for_reading(self);
    check(cudaDeviceSynchronize());
    for (size_t index = 0; index < bytes; index++) rb_yield(INT2FIX(pointer[index]));
    return self;
}

#ifndef NEWEST
void read_by_driver(void *to, const char *from, size_t size) { check(cudaMemcpy(to, from, size, COPY_TO_HOST)); }
#endif

// Like Cumo's `any?`: only a small array is searched on the host, and the driver reads the answer.
static VALUE array_search(VALUE self, VALUE on_host) {
    unsigned char *pointer = (unsigned char *)for_reading(self), byte;
    if (RTEST(on_host)) check(cudaDeviceSynchronize());
    check(cudaDeviceSynchronize());
    read_by_driver(&byte, (char *)pointer, 1);
    return INT2FIX(byte);
}

// Like Cumo's integer division, it waits only to read its kernel's error flag.
static VALUE array_check_flag(VALUE self, VALUE value) {
    int flag = NUM2INT(value);
    return cumo_cuda_runtime_error_flag_get(&flag) ? Qtrue : Qfalse;
}

static VALUE new_result(const char *class, size_t size) {
    return rb_funcall(rb_funcall(rb_path2class(class), rb_intern("new"), 1, SIZET2NUM(size)), rb_intern("allocate"), 0);
}

// Like Cumo's `where`: the driver reads a count, and then the host fills the index.
static VALUE array_list(VALUE self) {
    VALUE counted = new_result("Cumo::UInt64", 1);
    uint64_t count;
    read_by_driver(&count, for_reading(counted), sizeof count);
    VALUE index = new_result("Cumo::DFloat", unwrap(self)->size);
    check(cudaDeviceSynchronize());
    return RB_GC_GUARD(counted), index;
}

// Like Cumo's `bincount`: it waits to read a maximum, which takes scratch memory, and then for its kernel's error flag.
static VALUE array_tally(VALUE self) {
    VALUE maximum = new_result("Cumo::UInt8", 1);
    cumo_cuda_runtime_free(cumo_cuda_runtime_malloc(64));
    check(cudaDeviceSynchronize());
    VALUE counts = new_result("Cumo::UInt64", 16);
    array_check_flag(self, INT2FIX(0));
    return rb_assoc_new(maximum, counts);
}

// Cumo's loops free their own buffer in an `ensure`. Its sort frees the others only on success.
static VALUE take_scratch(VALUE self) {
    char *scratch[SCRATCH_BLOCKS];
    for (int index = 0; index < SCRATCH_BLOCKS; index++) scratch[index] = cumo_cuda_runtime_malloc(bytes_of(self));
    for (int index = 0; index < SCRATCH_BLOCKS; index++) cumo_cuda_runtime_free(scratch[index]);
    return self;
}

static VALUE free_buffer(VALUE buffer) { return cumo_cuda_runtime_free((char *)buffer), Qnil; }

// It takes memory as Cumo's does, and sorts nothing.
static VALUE array_sort(VALUE self) {
    VALUE result = new_result("Cumo::UInt8", bytes_of(self));
    return rb_ensure(take_scratch, result, free_buffer, (VALUE)cumo_cuda_runtime_malloc(INDEX_BYTES));
}

static VALUE array_to_binary(VALUE self) {
    char *pointer = for_reading(self);
#ifdef NEWEST
    VALUE bytes = rb_usascii_str_new(NULL, unwrap(self)->bytes);
    read_by_driver(RSTRING_PTR(bytes), pointer, unwrap(self)->bytes);
#else
    check(cudaDeviceSynchronize());
    VALUE bytes = rb_usascii_str_new(pointer, unwrap(self)->bytes);
#endif
    RB_GC_GUARD(self);
    return bytes;
}

void init_arrays(VALUE cumo) {
    VALUE class = rb_define_class_under(cumo, "NArray", rb_cObject);
    rb_define_alloc_func(class, array_new);
    rb_define_private_method(class, "measure", array_measure, 2);
    rb_define_private_method(class, "slice_bytes", array_slice, 3);
    rb_define_private_method(class, "reserve", array_reserve, 1);
    rb_define_private_method(class, "own_indices", array_own_indices, 0);
    rb_define_private_method(class, "borrow", array_borrow, 1);
    rb_define_private_method(class, "store_bytes", array_store_bytes, 1);
    rb_define_private_method(class, "each_byte", array_each_byte, 0);
    rb_define_private_method(class, "defer", array_defer, 1);
    rb_define_method(class, "sort", array_sort, 0);
    rb_define_method(class, "sort_index", array_sort, 0);
    rb_define_method(class, "median", array_sort, 0);
    rb_define_method(class, "search", array_search, 1);
    rb_define_method(class, "check_flag", array_check_flag, 1);
    rb_define_method(class, "list", array_list, 0);
    rb_define_method(class, "tally", array_tally, 0);
    rb_define_method(class, "allocate", array_allocate, 0);
    rb_define_method(class, "free", array_free, 0);
    rb_define_method(class, "size", array_size, 0);
    rb_define_method(class, "byte_size", array_byte_size, 0);
    rb_define_method(class, "address", array_address, 0);
    rb_define_method(class, "inspect", array_inspect, 0);
    rb_define_method(class, "fill_bytes", array_fill_bytes, 1);
    rb_define_singleton_method(class, "fill_new", array_fill_new, 2);
    rb_define_method(class, "store_binary", array_store_binary, 1);
    rb_define_method(class, "to_binary", array_to_binary, 0);
}
