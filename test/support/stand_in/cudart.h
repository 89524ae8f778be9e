// The few CUDA runtime calls that the stand-in makes.
#pragma once
#include <stddef.h>

enum { RUNTIME_OUT_OF_MEMORY = 2, RUNTIME_UNLOADING = 4, ATTACH_GLOBAL = 1, NO_TIMING = 2 };
enum { COPY_TO_CARD = 1, COPY_TO_HOST = 2 };

int cudaMallocManaged(void **pointer, size_t size, unsigned flags);
int cudaFree(void *pointer);
int cudaMemGetInfo(size_t *available, size_t *total);
int cudaMemsetAsync(void *pointer, int value, size_t size, void *stream);
int cudaMemcpy(void *to, const void *from, size_t size, int kind);
int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream);
int cudaGetDeviceCount(int *count);
int cudaGetDevice(int *device);
int cudaSetDevice(int device);
int cudaDeviceSynchronize(void);
int cudaStreamCreateWithFlags(void **stream, unsigned flags);
int cudaStreamSynchronize(void *stream);
int cudaStreamDestroy(void *stream);
int cudaHostAlloc(void **pointer, size_t size, unsigned flags);
int cudaFreeHost(void *pointer);
const char *cudaGetErrorString(int status);

int cuInit(unsigned flags);
int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuCtxGetCurrent(void **context);
int cuMemHostAlloc(void **pointer, size_t size, unsigned flags);
int cuMemFreeHost(void *pointer);
int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream);
int cuStreamSynchronize(void *stream);
int cuStreamWaitEvent(void *stream, void *event, unsigned flags);
int cuEventCreate(void **event, unsigned flags);
int cuEventRecord(void *event, void *stream);
int cuEventDestroy_v2(void *event);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuLaunchKernel(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
                   void *stream, void **parameters, void **extra);
