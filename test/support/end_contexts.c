// Part of the stand-in's library: the ways in which a Cumo could end a context. Tests call them through Fiddle.
int cuCtxDestroy_v2(void *context);
int cuDevicePrimaryCtxReset_v2(int device);
int cudaDeviceReset(void);

int stand_in_destroy_context(void *context) { return cuCtxDestroy_v2(context); }
int stand_in_reset_primary(void *unused) { return cuDevicePrimaryCtxReset_v2(0); }
int stand_in_reset_device(void *unused) { return cudaDeviceReset(); }
