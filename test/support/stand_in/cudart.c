// A libcudart over the fake driver. Like the real one it works in the thread's current context,
// and binds the chosen device's primary context where there is none. Status codes pass through.
#include "cudart.h"

#include <stdlib.h>
#include <unistd.h>

int cuCtxSetCurrent(void *context);
int cuCtxGetDevice(int *device);
int cuCtxSynchronize(void);
int cuDeviceGetCount(int *count);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuGetErrorString(int status, const char **text);
int cuMemAllocManaged(void **pointer, size_t size, unsigned flags);
int cuMemFree_v2(void *pointer);
int cuMemGetInfo_v2(size_t *available, size_t *total);
int cuMemsetD8Async(void *pointer, unsigned char value, size_t size, void *stream);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamDestroy_v2(void *stream);

static __thread int chosen_device;

int cudaSetDevice(int device) {
    void *primary;
    int status = cuDevicePrimaryCtxRetain(&primary, device);
    if (status) return status;
    chosen_device = device;
    return cuCtxSetCurrent(primary);
}

static int bind(void) {
    void *current;
    int status = cuCtxGetCurrent(&current);
    return status || current ? status : cudaSetDevice(chosen_device);
}

int cudaMallocManaged(void **pointer, size_t size, unsigned flags) {
    *pointer = NULL;
    return bind() ?: size ? cuMemAllocManaged(pointer, size, flags) : 0;
}

int cudaMemsetAsync(void *pointer, int value, size_t size, void *stream) {
    return bind() ?: cuMemsetD8Async(pointer, value, size, stream);
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
    return bind() ?: cuMemcpyAsync(to, from, size, stream);
}

int cudaMemcpy(void *to, const void *from, size_t size, int kind) {
    return bind() ?: cuMemcpyAsync(to, from, size, NULL) ?: cuStreamSynchronize(NULL);
}

int cudaStreamCreateWithFlags(void **stream, unsigned flags) { return bind() ?: cuStreamCreate(stream, flags); }
int cudaStreamSynchronize(void *stream) { return bind() ?: cuStreamSynchronize(stream); }
int cudaStreamDestroy(void *stream) { return bind() ?: cuStreamDestroy_v2(stream); }
int cudaHostAlloc(void **pointer, size_t size, unsigned flags) { return bind() ?: cuMemHostAlloc(pointer, size, flags); }
int cudaFreeHost(void *pointer) { return bind() ?: cuMemFreeHost(pointer); }
int cudaFree(void *pointer) { return bind() ?: cuMemFree_v2(pointer); }
int cudaMemGetInfo(size_t *available, size_t *total) { return bind() ?: cuMemGetInfo_v2(available, total); }
int cudaGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
int cudaGetDevice(int *device) { return bind() ?: cuCtxGetDevice(device); }
int cudaDeviceSynchronize(void) {
    const char *busy = getenv("STAND_IN_BUSY_MICROSECONDS");
    if (busy) usleep(atoi(busy));
    return bind() ?: cuCtxSynchronize();
}

const char *cudaGetErrorString(int status) {
    const char *text;
    return cuGetErrorString(status, &text) ? "unrecognized error code" : text;
}
