// An extension that calls every function of version 1 of the C API. It is built with each released header.
#include <cumo_pool.h>
#include <string.h>

#define EXPECT(fact) \
    if (!(fact)) rb_raise(rb_eRuntimeError, "line %d: %s (%s)", __LINE__, #fact, api->last_error())
#define OK(call) EXPECT((call) == CUMO_POOL_OK)

static const cumo_pool_api *api;

static void use_blocks(cumo_pool_id pool, int host_can_read) {
    char *zeroed = api->calloc(pool, 10, 100), *plain = api->malloc(pool, 100);
    EXPECT(zeroed && plain && zeroed != plain);
    if (host_can_read) {
        EXPECT(zeroed[999] == 0);
        strcpy(zeroed, "kept");
    }
    char *grown = api->realloc(pool, zeroed, 1 << 20);
    EXPECT(grown && (!host_can_read || !strcmp(grown, "kept")));

    void *found;
    size_t size;
    OK(api->find_block(pool, grown + 5000, &found, &size));
    EXPECT(found == grown && size == 1 << 20);
    OK(api->free(pool, grown));
    OK(api->free(pool, plain));
    EXPECT(api->free(pool, plain) == CUMO_POOL_UNKNOWN_POINTER);
    EXPECT(api->last_status() == CUMO_POOL_UNKNOWN_POINTER && *api->last_error());
    EXPECT(!api->malloc(pool, (size_t)1 << 60) && api->last_status() == CUMO_POOL_OUT_OF_MEMORY);
}

static void use_streams_and_finalize(cumo_pool_id pool) {
    cumo_pool_stream next, first, main;
    OK(api->next_stream(pool, &next));
    OK(api->stream_at(pool, 0, &first));
    OK(api->main_stream(pool, &main));
    EXPECT(next == first && main != first);
    EXPECT(api->stream_at(pool, 2, &first) == CUMO_POOL_BAD_ARGUMENT);

    size_t size = 1000;
    void *block = api->allocate(pool, &size, next);
    EXPECT(block && size == 1024);
    EXPECT(api->finalize(pool) == CUMO_POOL_IN_USE);
    OK(api->deallocate(pool, block, size));
    OK(api->finalize(pool));
    EXPECT(api->finalize(pool) == CUMO_POOL_UNKNOWN_POOL);
}

// Returns the number of pools that it used.
static VALUE run(VALUE self) {
    const cumo_pool_kind kinds[] = {CUMO_POOL_MANAGED, CUMO_POOL_DEVICE, CUMO_POOL_PINNED, CUMO_POOL_HOST};
    int pools = 1;
    EXPECT(api->version >= CUMO_POOL_API_VERSION);
    use_blocks(CUMO_POOL_DEFAULT, 1);
    for (int i = 0; i < 4; i++, pools++) {
        cumo_pool_id pool;
        OK(api->initialize(kinds[i], 1 << 20, 256 << 20, 2, &pool));
        use_blocks(pool, kinds[i] != CUMO_POOL_DEVICE);
        use_streams_and_finalize(pool);
    }
    return INT2NUM(pools);
}

void Init_client(void) {
    api = cumo_pool_import();
    rb_define_module_function(rb_define_module("Client"), "run", run, 0);
}
