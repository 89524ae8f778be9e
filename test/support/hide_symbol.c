// A preload that makes Ruby look as if it did not export the function that HIDDEN_SYMBOL names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return strcmp(name, getenv("HIDDEN_SYMBOL")) ? real(handle, name) : NULL;
}
