// Host memory that the caller registers. As on a card, a registration ends with its context.
#include "fake.h"

enum { MAX_REGISTRATIONS = 4096, MEMORY_TYPE = 2, HOST_MEMORY = 1, ALREADY_REGISTERED = 712 };

typedef struct {
    uint64_t address, size, context_id;
    context *owner;
} registration;

static registration registrations[MAX_REGISTRATIONS];
static int slots_used;

static bool is_live(const registration *each) { return each->owner->live && each->owner->id == each->context_id; }

static bool is_registered(uint64_t address) {
    for (registration *each = registrations; each < registrations + slots_used; each++)
        if (is_live(each) && address - each->address < each->size) return true;
    return false;
}

EXPORT int cuMemHostRegister_v2(uint64_t address, size_t size, unsigned flags) {
    ENTER();
    (void)flags;
    context *current;
    TRY(current_context(&current));
    TRY(check_capture_mode());
    if (!address || !size) return INVALID_VALUE;
    if (is_registered(address)) return ALREADY_REGISTERED;
    int i = 0;
    while (i < slots_used && is_live(&registrations[i])) i++;
    if (i == MAX_REGISTRATIONS) return complain(OUT_OF_MEMORY, "host memory is registered without end");
    if (i == slots_used) slots_used++;
    registrations[i] = (registration){address, size, current->id, current};
    return SUCCESS;
}

// Needs no current context. Only registered memory is modelled.
EXPORT int cuPointerGetAttribute(unsigned *value, int attribute, uint64_t address) {
    ENTER();
    if (attribute != MEMORY_TYPE) return complain(INVALID_VALUE, "pointer attribute %d is not modelled", attribute);
    if (!is_registered(address)) return INVALID_VALUE;
    *value = HOST_MEMORY;
    return SUCCESS;
}
