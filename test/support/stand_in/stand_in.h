// A stand-in for Cumo's extension: the same imports, exports, load order and exit order.
#pragma once
#include <ruby.h>
#include <stdbool.h>

#include "cudart.h"

// It plays Cumo 0.5.9 unless it is built as the newest Cumo that has run on a card, 0.14.1.
#ifdef NEWEST
enum { IS_NEWEST = true };
void *cumo_cuda_stream(void);
#else
enum { IS_NEWEST = false };
#define cumo_cuda_stream() NULL
#endif

// Exported and called from another file, so that a default link reaches them through import slots.
char *cumo_cuda_runtime_malloc(size_t size);
void cumo_cuda_runtime_free(char *pointer);
void cumo_cuda_runtime_free_no_raise(char *pointer);
bool cumo_cuda_runtime_error_flag_get(int *flag);

#pragma GCC visibility push(hidden)
void check(int status);
char *for_reading(VALUE array);
char *for_writing(VALUE array);
size_t bytes_of(VALUE array);
void read_by_driver(void *to, const char *from, size_t size);
void init_arrays(VALUE cumo);
void init_streams(VALUE runtime);
void init_newest(VALUE stand_in);
void init_own_pool(VALUE cuda, VALUE stand_in);
#pragma GCC visibility pop
