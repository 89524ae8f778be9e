// Host versions of the kernels in ../kernels.ptx, found by name whatever module was loaded.
#include "fake.h"

typedef work (*kernel)(void **parameters);

static uint64_t parameter(void **parameters, int index) { return *(uint64_t *)parameters[index]; }

static work fill(void **p) {
    return (work){.run = run_fill, .to = parameter(p, 0), .size = parameter(p, 1), .value = parameter(p, 2)};
}

// The delay is left out: queued work is already as late as it can be.
static work slow_copy(void **p) {
    return (work){.run = run_copy, .to = parameter(p, 0), .from = parameter(p, 1), .size = parameter(p, 2)};
}

EXPORT int cuModuleLoadData(context **module, const void *image) {
    ENTER();
    return image ? current_context(module) : INVALID_VALUE;
}

EXPORT int cuModuleGetFunction(kernel *function, context *module, const char *name) {
    ENTER();
    TRY(named_context(module, &module));
    *function = strcmp(name, "fill") == 0 ? fill : strcmp(name, "slow_copy") == 0 ? slow_copy : NULL;
    return *function ? SUCCESS : NOT_FOUND;
}

EXPORT int cuLaunchKernel(kernel function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                          void **extra) {
    ENTER();
    (void)shared_bytes;
    context *current;
    queue *target;
    TRY(current_context(&current));
    TRY(find_queue(stream, &target));
    if (target->context != current || (function != fill && function != slow_copy)) return INVALID_HANDLE;
    if (!grid_x || !grid_y || !grid_z || !block_x || !block_y || !block_z || extra) return INVALID_VALUE;
    TRY(check_capturable(target));
    work launch = function(parameters);
    if (launch.size) submit(target, launch, (mark){0});
    return SUCCESS;
}
