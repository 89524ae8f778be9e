// A preload that says when an extension switches Ruby's GC off.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

uintptr_t rb_gc_disable(void) {
    uintptr_t (*real)(void) = dlsym(RTLD_NEXT, "rb_gc_disable");
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "cumo_pool.so")) fputs("switched\n", stderr);
    return real();
}
