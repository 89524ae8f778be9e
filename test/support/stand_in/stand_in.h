// A stand-in for Cumo's extension: the same imports, exports, load order and exit order.
#pragma once
#include <ruby.h>
#include <stdbool.h>

#include "cudart.h"

// Exported and called from another file, so that a default link reaches them through import slots.
char *cumo_cuda_runtime_malloc(size_t size);
void cumo_cuda_runtime_free(char *pointer);
void cumo_cuda_runtime_free_no_raise(char *pointer);

#pragma GCC visibility push(hidden)
void check(int status);
void init_own_pool(VALUE cuda, VALUE stand_in, const char *version);
#pragma GCC visibility pop
