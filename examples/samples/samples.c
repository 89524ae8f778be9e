/* Samples: a growing list of doubles that a kernel can read, built on the cumo_pool C API.
 *
 *   samples = Samples.new << 1.5 << 2.5
 *   samples.sum       # => 4.0
 *   samples.address   # for a kernel; it may change with the next <<
 */
#include <cumo_pool.h>

enum { FIRST_CAPACITY = 64, MAX_BYTES = 64 << 20 };

static const cumo_pool_api *api;
static cumo_pool_id pool;

typedef struct {
    double *values;
    size_t count, capacity;
} samples;

/* Freeing runs no Ruby, so the GC may do it at once. */
static void samples_free(void *data) {
    api->free(pool, ((samples *)data)->values);
    xfree(data);
}

static const rb_data_type_t samples_type = {
    .wrap_struct_name = "Samples",
    .function = {.dfree = samples_free},
    .flags = RUBY_TYPED_FREE_IMMEDIATELY,
};

static samples *unwrap(VALUE self) { return rb_check_typeddata(self, &samples_type); }

/* The text is copied first: making an exception may start the GC, whose frees would replace it. */
NORETURN(static void raise_last_error(void));
static void raise_last_error(void) {
    char text[1024];
    VALUE kind = api->last_status() == CUMO_POOL_OUT_OF_MEMORY ? rb_eNoMemError : rb_eRuntimeError;
    snprintf(text, sizeof text, "%s", api->last_error());
    rb_raise(kind, "%s", text);
}

static VALUE samples_allocate(VALUE klass) {
    samples *list;
    return TypedData_Make_Struct(klass, samples, &samples_type, list);
}

static VALUE samples_append(VALUE self, VALUE number) {
    double value = NUM2DBL(number);
    samples *list = unwrap(self);
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : FIRST_CAPACITY;
        double *grown = api->realloc(pool, list->values, capacity * sizeof *grown);
        if (!grown) raise_last_error(); /* the list is as it was */
        list->values = grown;
        list->capacity = capacity;
    }
    list->values[list->count++] = value;
    return self;
}

static VALUE samples_sum(VALUE self) {
    samples *list = unwrap(self);
    double sum = 0;
    for (size_t i = 0; i < list->count; i++) sum += list->values[i];
    return DBL2NUM(sum);
}

static VALUE samples_size(VALUE self) { return SIZET2NUM(unwrap(self)->count); }
static VALUE samples_address(VALUE self) { return ULL2NUM((uintptr_t)unwrap(self)->values); }

void Init_samples(void) {
    api = cumo_pool_import();
    cumo_pool_status status = api->initialize(CUMO_POOL_MANAGED, 0, MAX_BYTES, 0, &pool);
    if (status == CUMO_POOL_NO_DEVICE) status = api->initialize(CUMO_POOL_HOST, 0, MAX_BYTES, 0, &pool);
    if (status != CUMO_POOL_OK) raise_last_error();

    VALUE klass = rb_define_class("Samples", rb_cObject);
    rb_define_alloc_func(klass, samples_allocate);
    rb_define_method(klass, "<<", samples_append, 1);
    rb_define_method(klass, "sum", samples_sum, 0);
    rb_define_method(klass, "size", samples_size, 0);
    rb_define_method(klass, "address", samples_address, 0);
}
