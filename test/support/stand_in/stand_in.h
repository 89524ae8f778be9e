// A stand-in for Cumo's extension: the same imports, exports, load order and exit order.
#pragma once
#include <ruby.h>
#include <stdbool.h>

#include "cudart.h"

// It plays Cumo 0.5.9 unless it is built as the newest Cumo, which also has streams.
#ifdef NEWEST
#define WITH_STREAMS
enum { IS_NEWEST = true };
#else
enum { IS_NEWEST = false };
#endif

// Exported and called from another file, so that a default link reaches them through import slots.
char *cumo_cuda_runtime_malloc(size_t size);
void cumo_cuda_runtime_free(char *pointer);
void cumo_cuda_runtime_free_no_raise(char *pointer);
bool cumo_cuda_runtime_error_flag_get(int *flag);

#pragma GCC visibility push(hidden)
void check(int status);
void *current_stream(void);
VALUE read_staged(const char *pointer, size_t size);
void init_arrays(VALUE cumo);
void init_streams(VALUE stand_in);
void init_newest(VALUE stand_in);
void init_own_pool(VALUE cuda, VALUE stand_in, const char *version);
#pragma GCC visibility pop
