// A preload that makes any machine look like one with no CUDA driver installed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

__attribute__((visibility("default"))) void *dlopen(const char *path, int flags) {
    void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    const char *slash = path ? strrchr(path, '/') : NULL;
    const char *name = slash ? slash + 1 : path;
    if (name && strncmp(name, "libcuda.so", strlen("libcuda.so")) == 0) path = "/nonexistent/libcuda.so.1";
    return real(path, flags);
}
