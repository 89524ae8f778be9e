// The stand-in's own pool, which the gem has to displace: a list of blocks reused by exact size.
#include "stand_in.h"

#include <pthread.h>

typedef struct block {
    struct block *next;
    char *pointer;
    size_t size;
    bool used;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block *blocks;
static bool enabled;
static VALUE out_of_memory;

static int take(size_t size, char **pointer) {
    pthread_mutex_lock(&lock);
    block *found = blocks;
    while (found && (found->used || found->size != size)) found = found->next;
    if (found) found->used = true;
    pthread_mutex_unlock(&lock);
    if (found) {
        *pointer = found->pointer;
        return 0;
    }
    int status = cudaMallocManaged((void **)pointer, size, ATTACH_GLOBAL);
    if (status) return status;
    found = malloc(sizeof *found);
    pthread_mutex_lock(&lock);
    *found = (block){blocks, *pointer, size, true};
    blocks = found;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int give_back(char *pointer) {
    pthread_mutex_lock(&lock);
    block *found = blocks;
    while (found && found->pointer != pointer) found = found->next;
    if (found) found->used = false;
    pthread_mutex_unlock(&lock);
    return found ? 0 : cudaFree(pointer);
}

static void report(int status) {
    if (status && status != RUNTIME_UNLOADING)
        fprintf(stderr, "stand-in: failed to free device memory: %s\n", cudaGetErrorString(status));
}

static void release(bool used_too) {
    block *released = NULL;
    pthread_mutex_lock(&lock);
    for (block **link = &blocks, *each; (each = *link);) {
        if (each->used && !used_too) {
            link = &each->next;
        } else {
            *link = each->next;
            each->next = released;
            released = each;
        }
    }
    pthread_mutex_unlock(&lock);
    for (block *next; released; released = next) {
        next = released->next;
        report(cudaFree(released->pointer));
        free(released);
    }
}

// Registered at load as a C++ static destructor is, so it runs after Ruby and the driver are gone.
static void release_at_exit(void) { release(true); }
__attribute__((constructor)) static void load(void) { atexit(release_at_exit); }

char *cumo_cuda_runtime_malloc(size_t size) {
    char *pointer = NULL;
    int status = enabled ? take(size, &pointer) : cudaMallocManaged((void **)&pointer, size, ATTACH_GLOBAL);
    if (enabled && status == RUNTIME_OUT_OF_MEMORY) rb_raise(out_of_memory, "the stand-in's own pool is out of memory");
    check(status);
    return pointer;
}

void cumo_cuda_runtime_free(char *pointer) { check(give_back(pointer)); }
void cumo_cuda_runtime_free_no_raise(char *pointer) { report(give_back(pointer)); }

static size_t sum(bool used, bool in_bytes) {
    size_t total = 0;
    pthread_mutex_lock(&lock);
    for (block *each = blocks; each; each = each->next)
        if (each->used == used) total += in_bytes ? each->size : 1;
    pthread_mutex_unlock(&lock);
    return total;
}

static VALUE flip(bool to) {
    bool was = enabled;
    enabled = to;
    return was ? Qtrue : Qfalse;
}

static VALUE enable(VALUE self) { return flip(true); }
static VALUE disable(VALUE self) { return flip(false); }
static VALUE is_enabled(VALUE self) { return enabled ? Qtrue : Qfalse; }
static VALUE n_free_blocks(VALUE self) { return SIZET2NUM(sum(false, false)); }
static VALUE used_bytes(VALUE self) { return SIZET2NUM(sum(true, true)); }
static VALUE free_bytes(VALUE self) { return SIZET2NUM(sum(false, true)); }
static VALUE total_bytes(VALUE self) { return SIZET2NUM(sum(true, true) + sum(false, true)); }

static VALUE free_all_blocks(int argc, VALUE *argv, VALUE self) {
    release(false);
    return Qnil;
}

void init_own_pool(VALUE cuda, VALUE stand_in) {
    VALUE pool = rb_define_module_under(cuda, "MemoryPool");
    out_of_memory = rb_define_class_under(cuda, "OutOfMemoryError", rb_eStandardError);
    rb_define_singleton_method(pool, "enable", enable, 0);
    rb_define_singleton_method(pool, "disable", disable, 0);
    rb_define_singleton_method(pool, "enabled?", is_enabled, 0);
    rb_define_singleton_method(pool, "free_all_blocks", free_all_blocks, -1);
    rb_define_singleton_method(pool, "n_free_blocks", n_free_blocks, 0);
    rb_define_singleton_method(pool, "used_bytes", used_bytes, 0);
    rb_define_singleton_method(pool, "free_bytes", free_bytes, 0);
    rb_define_singleton_method(pool, "total_bytes", total_bytes, 0);

    rb_define_singleton_method(stand_in, "own_pool_enabled?", is_enabled, 0);
    rb_define_singleton_method(stand_in, "own_used_bytes", used_bytes, 0);
    rb_define_singleton_method(stand_in, "own_free_bytes", free_bytes, 0);

    // The switch is set last, which undoes a `disable` made while the methods were being defined.
    const char *setting = getenv("CUMO_MEMORY_POOL") ?: "ON";
    enabled = strcmp(setting, "OFF") && strcmp(setting, "0") && strcmp(setting, "NO");
    if (IS_NEWEST && !(strcasecmp(setting, "off") && strcasecmp(setting, "false"))) enabled = false;
}
