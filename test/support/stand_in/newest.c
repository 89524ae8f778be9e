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

static void drop_blocks(void *data) {
    char **blocks = data;
    for (int index = 0; index < 2; index++)
        if (blocks[index]) cumo_cuda_runtime_free_no_raise(blocks[index]);
    xfree(blocks);
}

static const rb_data_type_t blocks_type = {.wrap_struct_name = "Cumo solver", .function = {.dfree = drop_blocks}};

// Each thread takes both blocks at its first use, and keeps them for as long as it exists.
static VALUE solve(VALUE self) {
    ID name = rb_intern("stand_in_solver");
    if (NIL_P(rb_attr_get(rb_thread_current(), name)))
        rb_ivar_set(rb_thread_current(), name, TypedData_Wrap_Struct(0, &blocks_type, ZALLOC_N(char *, 2)));
    char **blocks = RTYPEDDATA_DATA(rb_attr_get(rb_thread_current(), name));
    if (!blocks[0]) blocks[0] = cumo_cuda_runtime_malloc(STATUS_BYTES);
    if (!blocks[1]) blocks[1] = cumo_cuda_runtime_malloc(WORKSPACE_BYTES);
    check(cudaMemsetAsync(blocks[0], 0, STATUS_BYTES, current_stream()));
    return Qnil;
}

void init_newest(VALUE stand_in) { rb_define_singleton_method(stand_in, "solve", solve, 0); }
