// A preload that makes Ruby's GC look like one with other statistics, as MMTk is.
#include <stdint.h>

extern uintptr_t rb_eArgError;
void rb_raise(uintptr_t class, const char *format, ...) __attribute__((noreturn));

uintptr_t rb_gc_stat(uintptr_t key) { rb_raise(rb_eArgError, "unknown key"); }
uintptr_t rb_gc_latest_gc_info(uintptr_t key) { rb_raise(rb_eArgError, "unknown key"); }
