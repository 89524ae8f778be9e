// Probe: the C API as Ruby methods, called through the header. Pointers are Integers, statuses are
// Symbols, and out-parameters come back in an Array.
#include <cumo_pool.h>
#include <pthread.h>
#include <ruby/thread.h>
#include <stdatomic.h>

#define NUMBER(value) ((uintptr_t)NUM2ULL(value))
#define POINTER(value) ((void *)NUMBER(value))
#define WORD(value) ULL2NUM((uintptr_t)(value))

enum { RACERS = 4, WARM_UP = 2000 };

static const cumo_pool_api *api;
static atomic_long returns;
static void *kept_until_exit;

static VALUE named(cumo_pool_status status) {
#define NAME(name) \
    if (status == CUMO_POOL_##name) return ID2SYM(rb_intern(#name))
    NAME(OK); NAME(OUT_OF_MEMORY); NAME(BAD_ARGUMENT); NAME(UNKNOWN_POINTER); NAME(UNKNOWN_POOL);
    NAME(IN_USE); NAME(NO_DEVICE); NAME(DRIVER_ERROR); NAME(INTERNAL_ERROR);
    return INT2NUM(status);
}

static VALUE last(VALUE self) { return rb_assoc_new(named(api->last_status()), rb_str_new_cstr(api->last_error())); }

static VALUE start(VALUE self, VALUE kind, VALUE initial, VALUE most, VALUE streams) {
    cumo_pool_id pool = 99;
    api->initialize(NUM2INT(kind), NUMBER(initial), NUMBER(most), NUMBER(streams), &pool);
    return WORD(pool);
}

static VALUE finalize(VALUE self, VALUE pool) { return named(api->finalize(NUMBER(pool))); }

static VALUE probe_malloc(VALUE self, VALUE pool, VALUE size) {
    void *block = api->malloc(NUMBER(pool), NUMBER(size));
    returns++;
    return WORD(block);
}

static VALUE count_returns(VALUE self) { return LONG2NUM(returns); }

static VALUE probe_calloc(VALUE self, VALUE pool, VALUE count, VALUE size) {
    return WORD(api->calloc(NUMBER(pool), NUMBER(count), NUMBER(size)));
}

static VALUE probe_realloc(VALUE self, VALUE pool, VALUE block, VALUE size) {
    return WORD(api->realloc(NUMBER(pool), POINTER(block), NUMBER(size)));
}

static VALUE probe_free(VALUE self, VALUE pool, VALUE block) { return named(api->free(NUMBER(pool), POINTER(block))); }

static VALUE allocate(VALUE self, VALUE pool, VALUE wanted, VALUE stream) {
    size_t size = NUMBER(wanted);
    void *block = api->allocate(NUMBER(pool), &size, POINTER(stream));
    return rb_assoc_new(WORD(block), WORD(size));
}

static VALUE deallocate(VALUE self, VALUE pool, VALUE block, VALUE size) {
    return named(api->deallocate(NUMBER(pool), POINTER(block), NUMBER(size)));
}

static VALUE find_block(VALUE self, VALUE pool, VALUE inside) {
    void *block;
    size_t size;
    api->find_block(NUMBER(pool), POINTER(inside), &block, &size);
    return rb_assoc_new(WORD(block), WORD(size));
}

// `which` is an index, :next or :main.
static VALUE stream(VALUE self, VALUE pool, VALUE which) {
    cumo_pool_stream found;
    if (!SYMBOL_P(which)) api->stream_at(NUMBER(pool), NUMBER(which), &found);
    else (SYM2ID(which) == rb_intern("next") ? api->next_stream : api->main_stream)(NUMBER(pool), &found);
    return WORD(found);
}

static VALUE with_null_outputs(VALUE self) {
    void *block;
    api->allocate(CUMO_POOL_DEFAULT, NULL, NULL);
    VALUE first = named(api->last_status());
    return rb_ary_new_from_args(4, first, named(api->initialize(CUMO_POOL_HOST, 0, 0, 0, NULL)),
                                named(api->find_block(CUMO_POOL_DEFAULT, NULL, &block, NULL)),
                                named(api->main_stream(CUMO_POOL_DEFAULT, NULL)));
}

static void *status_of_malloc(void *size) {
    return api->malloc(CUMO_POOL_DEFAULT, (size_t)size) ? NULL : (void *)(intptr_t)api->last_status();
}

static VALUE malloc_without_gvl(VALUE self, VALUE size) {
    return named((intptr_t)rb_thread_call_without_gvl(status_of_malloc, POINTER(size), NULL, NULL));
}

static VALUE malloc_on_native_thread(VALUE self, VALUE size) {
    pthread_t thread;
    void *status;
    pthread_create(&thread, NULL, status_of_malloc, POINTER(size));
    pthread_join(thread, &status);
    return named((intptr_t)status);
}

static atomic_long rounds, faults, finalised;

// Uses a host pool, and after a while tries to finalise it, until it is gone.
static void *racer(void *name) {
    cumo_pool_id pool = (uintptr_t)name;
    for (;;) {
        pthread_t *block = api->malloc(pool, 1024);
        if (!block) break;
        *block = pthread_self();
        block = api->realloc(pool, block, 4096);
        faults += !block || !pthread_equal(*block, pthread_self()) || api->free(pool, block) != CUMO_POOL_OK;
        if (++rounds > WARM_UP) finalised += api->finalize(pool) == CUMO_POOL_OK;
    }
    faults += api->last_status() != CUMO_POOL_UNKNOWN_POOL;
    return NULL;
}

static VALUE race(VALUE self, VALUE pool) {
    pthread_t threads[RACERS];
    rounds = faults = finalised = 0;
    for (int i = 0; i < RACERS; i++) pthread_create(&threads[i], NULL, racer, POINTER(pool));
    for (int i = 0; i < RACERS; i++) pthread_join(threads[i], NULL);
    return rb_assoc_new(LONG2NUM(faults), LONG2NUM(finalised));
}

static void after_ruby(void) {
    int freed = api->free(CUMO_POOL_DEFAULT, kept_until_exit) == CUMO_POOL_OK;
    int refused = !api->malloc(CUMO_POOL_DEFAULT, SIZE_MAX) && api->last_status() == CUMO_POOL_OUT_OF_MEMORY;
    printf("freed %d, refused %d\n", freed, refused);
}

static VALUE free_after_ruby(VALUE self, VALUE block) {
    kept_until_exit = POINTER(block);
    atexit(after_ruby);
    return Qnil;
}

void Init_probe(void) {
    api = cumo_pool_import();
    VALUE probe = rb_define_module("Probe");
#define CONSTANT(name) rb_define_const(probe, #name, WORD(CUMO_POOL_##name))
    CONSTANT(DEFAULT); CONSTANT(MANAGED); CONSTANT(DEVICE); CONSTANT(PINNED); CONSTANT(HOST); CONSTANT(API_VERSION);
    rb_define_const(probe, "TABLE_VERSION", WORD(api->version));
#define METHOD(name, arity) rb_define_singleton_method(probe, #name, name, arity)
    METHOD(last, 0); METHOD(start, 4); METHOD(finalize, 1); METHOD(allocate, 3); METHOD(deallocate, 3);
    METHOD(find_block, 2); METHOD(stream, 2); METHOD(with_null_outputs, 0); METHOD(count_returns, 0);
    METHOD(malloc_without_gvl, 1); METHOD(malloc_on_native_thread, 1); METHOD(race, 1); METHOD(free_after_ruby, 1);
    rb_define_singleton_method(probe, "malloc", probe_malloc, 2);
    rb_define_singleton_method(probe, "calloc", probe_calloc, 3);
    rb_define_singleton_method(probe, "realloc", probe_realloc, 3);
    rb_define_singleton_method(probe, "free", probe_free, 2);
}
