/* The C API of the cumo_pool gem. docs/c-api.md is its manual.
 *
 * There is nothing to link against. Call cumo_pool_import() from your Init_ function and keep the
 * table that it returns; the table lasts as long as the process. In a file that must not include
 * ruby.h, define CUMO_POOL_NO_RUBY first, and pass the table in.
 *
 * Every function in the table may be called from any thread. None raises or aborts: a failure is a
 * null pointer or a status, and last_error() explains it. */
#ifndef CUMO_POOL_H
#define CUMO_POOL_H

#include <stddef.h>
#include <stdint.h>
#ifndef CUMO_POOL_NO_RUBY
#include <ruby.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only add to the end of the table. */
#define CUMO_POOL_API_VERSION 1

/* Names a pool. No name is given twice, so one that was finalised is an error to use, and no worse.
 * Zero names none. */
typedef uint64_t cumo_pool_id;

/* The pool that Cumo's arrays come from, on the calling thread's device. */
#define CUMO_POOL_DEFAULT ((cumo_pool_id)1)

typedef int cumo_pool_kind;
enum { CUMO_POOL_MANAGED = 0, CUMO_POOL_DEVICE = 1, CUMO_POOL_PINNED = 2, CUMO_POOL_HOST = 3 };

typedef int cumo_pool_status;
enum {
    CUMO_POOL_OK = 0,
    CUMO_POOL_OUT_OF_MEMORY = 1,
    CUMO_POOL_BAD_ARGUMENT = 2,
    CUMO_POOL_UNKNOWN_POINTER = 3, /* also a double free */
    CUMO_POOL_UNKNOWN_POOL = 4,    /* never made, finalised, or made before a fork */
    CUMO_POOL_IN_USE = 5,
    CUMO_POOL_NO_DEVICE = 6,
    CUMO_POOL_DRIVER_ERROR = 7,
    CUMO_POOL_INTERNAL_ERROR = 8
};

/* The same type as cudaStream_t and CUstream. NULL is the null stream. */
typedef struct CUstream_st *cumo_pool_stream;

typedef struct cumo_pool_api {
    /* The gem's, which may be later than this header's. */
    uint32_t version;

    /* Makes a pool on the calling thread's device. A max_size of 0 leaves only the device's limit.
     * With 0 streams it has none, and its main stream is the null stream. */
    cumo_pool_status (*initialize)(cumo_pool_kind kind, size_t initial_size, size_t max_size, size_t streams,
                                   cumo_pool_id *pool);
    /* Returns the memory and destroys the streams. With live blocks it fails, and changes nothing. */
    cumo_pool_status (*finalize)(cumo_pool_id pool);

    /* Blocks of the null stream, aligned to 512 bytes. A size of 0 gives a real block. */
    void *(*malloc)(cumo_pool_id pool, size_t size);
    /* The block is zero when it returns, in memory of any kind. */
    void *(*calloc)(cumo_pool_id pool, size_t count, size_t size);
    /* Stays in place if it can; a block that moves belongs to the null stream. On failure the old
     * block is untouched. NULL allocates. A size of 0 frees, and gives NULL with CUMO_POOL_OK. */
    void *(*realloc)(cumo_pool_id pool, void *block, size_t size);
    /* Work on the block's own stream may still be queued; other streams must be done. NULL is fine. */
    cumo_pool_status (*free)(cumo_pool_id pool, void *block);

    /* A block of `stream`. Replaces *size with the block's whole size, or with 0 on failure. */
    void *(*allocate)(cumo_pool_id pool, size_t *size, cumo_pool_stream stream);
    /* Frees the block only if `size`, as requested or as reported, is its size. */
    cumo_pool_status (*deallocate)(cumo_pool_id pool, void *block, size_t size);

    /* The live block that holds a byte. In the default pool, Cumo's arrays are found too. */
    cumo_pool_status (*find_block)(cumo_pool_id pool, const void *inside, void **block, size_t *size);

    /* The pool's streams in turn, or by index. They last until it is finalised. */
    cumo_pool_status (*next_stream)(cumo_pool_id pool, cumo_pool_stream *stream);
    cumo_pool_status (*stream_at)(cumo_pool_id pool, size_t index, cumo_pool_stream *stream);
    /* One more stream, which the two above never give. */
    cumo_pool_status (*main_stream)(cumo_pool_id pool, cumo_pool_stream *stream);

    /* Of this native thread's latest call to any function above. The text is empty after a success,
     * and valid until the next such call. */
    cumo_pool_status (*last_status)(void);
    const char *(*last_error)(void);
} cumo_pool_api;

#ifndef CUMO_POOL_NO_RUBY
/* Loads the gem if need be. Needs the GVL, and raises LoadError if the gem is absent or too old. */
static inline const cumo_pool_api *cumo_pool_import(void) {
    VALUE table;
    /* Kernel#require, unlike rb_require, knows about gems. */
    rb_funcall(rb_cObject, rb_intern("require"), 1, rb_str_new_cstr("cumo_pool"));
    table = rb_funcall(rb_path2class("CumoPool"), rb_intern("c_api"), 1, INT2FIX(CUMO_POOL_API_VERSION));
    return (const cumo_pool_api *)(uintptr_t)NUM2ULL(table);
}
#endif

#ifdef __cplusplus
}
#endif

#endif
