// Allocations are lazily committed mappings, so a test can hold many GiB that it never touches.
#include "fake.h"

#include <inttypes.h>
#include <search.h>
#include <sys/mman.h>

// Managed memory oversubscribes the card and fails only at an absurd size.
#define LARGEST_MAPPING (UINT64_C(1) << 40)

// Fresh memory is not zeroed. Dirtying the first page shows that without committing the rest.
enum { DIRTY_BYTES = 4096, DIRT = 0xA5 };
enum { CPU_DEVICE = -1, ATTACH_GLOBAL = 1, ATTACH_HOST = 2 };

typedef enum { MANAGED, DEVICE, PINNED } kind;

typedef struct allocation {
    uint64_t address, size;
    char *bytes; // equals `address`, but for device memory, whose address faults on the host
    kind kind;
    bool resident;
    context *context;
    struct allocation *previous, *next;
} allocation;

static void *by_address;
static allocation *all;
static uint64_t count;

uint64_t live_allocations(void) { return count; }

static int compare(const void *left, const void *right) {
    const allocation *a = left, *b = right;
    return (a->address >= b->address + b->size) - (b->address >= a->address + a->size);
}

static allocation *holding(uint64_t address) {
    allocation key = {.address = address, .size = 1}, **found = tfind(&key, &by_address, compare);
    return found ? *found : NULL;
}

static bool fits(const allocation *in, uint64_t address, uint64_t size) {
    return in && size <= in->address + in->size - address;
}

static int check_range(uint64_t address, uint64_t size) {
    if (fits(holding(address), address, size)) return SUCCESS;
    return complain(INVALID_VALUE, "%" PRIu64 " bytes at %#" PRIx64 " are not inside an allocation", size, address);
}

static uint64_t free_bytes(const device *card) {
    uint64_t used = card->taken_by_others + card->resident;
    return used < card->capacity ? card->capacity - used : 0;
}

// As on a card, managed memory counts as used only once it has moved there. It moves whole.
static void make_resident(allocation *block) {
    if (block->kind == PINNED || block->resident) return;
    block->resident = true;
    devices[block->context->device].resident += block->size;
}

static void *map(uint64_t size, int protection) {
    void *mapped = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

static int allocate(uint64_t *address, uint64_t size, kind kind) {
    context *current;
    TRY(current_context(&current));
    TRY(check_capture_mode());
    device *card = &devices[current->device];
    if (!size) return INVALID_VALUE;
    if (size > (kind == DEVICE ? free_bytes(card) : LARGEST_MAPPING)) return OUT_OF_MEMORY;
    char *bytes = map(size, PROT_READ | PROT_WRITE);
    if (!bytes) return OUT_OF_MEMORY;
    char *visible = kind == DEVICE ? map(size, PROT_NONE) : bytes;
    if (!visible) {
        munmap(bytes, size);
        return OUT_OF_MEMORY;
    }
    madvise(bytes, size, MADV_NOHUGEPAGE);
    memset(bytes, DIRT, size < DIRTY_BYTES ? size : DIRTY_BYTES);

    allocation *block = malloc(sizeof *block);
    *block = (allocation){(uint64_t)visible, size, bytes, kind, false, current, NULL, all};
    if (all) all->previous = block;
    all = block;
    tsearch(block, &by_address, compare);
    count++;
    if (kind == DEVICE) make_resident(block);
    if (kind != PINNED) card->held += size;
    if (card->held > card->peak) card->peak = card->held;
    *address = block->address;
    return SUCCESS;
}

static void drop(allocation *block) {
    device *card = &devices[block->context->device];
    if (block->kind != PINNED) card->held -= block->size;
    if (block->resident) card->resident -= block->size;
    tdelete(block, &by_address, compare);
    *(block->previous ? &block->previous->next : &all) = block->next;
    if (block->next) block->next->previous = block->previous;
    count--;
    munmap(block->bytes, block->size);
    if (block->kind == DEVICE) munmap((void *)block->address, block->size);
    free(block);
}

void drop_allocations(context *owner) {
    for (allocation *block = all, *next; block; block = next) {
        next = block->next;
        if (block->context == owner) drop(block);
    }
}

static int freeable(uint64_t address, bool pinned, allocation **found) {
    *found = holding(address);
    if (!*found) return complain(INVALID_VALUE, "bad or double free of %#" PRIx64, address);
    if ((*found)->address != address) return complain(INVALID_VALUE, "free of interior pointer %#" PRIx64, address);
    if (((*found)->kind == PINNED) != pinned) return complain(INVALID_VALUE, "wrong kind of free for %#" PRIx64, address);
    return SUCCESS;
}

// A free waits for the owning context, and the wait may drop the lock: hence the second look.
static int release(uint64_t address, bool pinned) {
    context *current;
    allocation *block;
    if (!address) return SUCCESS;
    TRY(current_context(&current));
    TRY(check_capture_mode());
    TRY(freeable(address, pinned, &block));
    context *owner = block->context;
    owner->frees++;
    int waited = synchronize(owner);
    owner->frees--;
    TRY(waited);
    TRY(freeable(address, pinned, &block));
    drop(block);
    return SUCCESS;
}

// The bytes behind an address that queued work uses. A bad one faults the context for good.
void *bytes_on_card(context *user, uint64_t address, uint64_t size) {
    allocation *block = holding(address);
    if (!fits(block, address, size)) {
        user->sticky = complain(ILLEGAL_ADDRESS, "queued work touched %" PRIu64 " bytes at %#" PRIx64
                                ", which are not inside an allocation", size, address);
        return NULL;
    }
    make_resident(block);
    return block->bytes + (address - block->address);
}

void run_fill(const work *fill) {
    void *to = bytes_on_card(fill->context, fill->to, fill->size);
    if (to) memset(to, fill->value, fill->size);
}

enum { PAGEABLE_TO = 1, PAGEABLE_FROM = 2 };

// A kernel's copy has no pageable side.
void run_copy(const work *copy) {
    void *to = copy->value & PAGEABLE_TO ? (void *)copy->to : bytes_on_card(copy->context, copy->to, copy->size);
    void *from = copy->value & PAGEABLE_FROM ? (void *)copy->from : bytes_on_card(copy->context, copy->from, copy->size);
    if (to && from) memmove(to, from, copy->size);
}

EXPORT int cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags) {
    ENTER();
    if (flags != ATTACH_GLOBAL && flags != ATTACH_HOST) return INVALID_VALUE;
    return allocate(address, size, MANAGED);
}

EXPORT int cuMemAlloc_v2(uint64_t *address, size_t size) {
    ENTER();
    return allocate(address, size, DEVICE);
}

EXPORT int cuMemHostAlloc(uint64_t *address, size_t size, unsigned flags) {
    ENTER();
    (void)flags;
    return allocate(address, size, PINNED);
}

EXPORT int cuMemFree_v2(uint64_t address) {
    ENTER();
    return release(address, false);
}

EXPORT int cuMemFreeHost(uint64_t address) {
    ENTER();
    return release(address, true);
}

EXPORT int cuMemGetInfo_v2(size_t *available, size_t *total) {
    ENTER();
    context *current;
    TRY(current_context(&current));
    *available = free_bytes(&devices[current->device]);
    *total = devices[current->device].capacity;
    return SUCCESS;
}

static int check_hint(uint64_t address, uint64_t size, int ordinal) {
    TRY(check_range(address, size));
    if (!size || holding(address)->kind != MANAGED) return complain(INVALID_VALUE, "hint for memory that is not managed");
    if (ordinal < CPU_DEVICE || ordinal >= device_count) return INVALID_DEVICE;
    return ordinal != CPU_DEVICE && mode_is("no_concurrent_access") ? INVALID_DEVICE : SUCCESS;
}

EXPORT int cuMemPrefetchAsync(uint64_t address, size_t size, int ordinal, void *stream) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    TRY(check_not_captured(target));
    TRY(check_hint(address, size, ordinal));
    if (mode_is("no_concurrent_access")) return INVALID_DEVICE;
    if (ordinal != CPU_DEVICE) make_resident(holding(address));
    return SUCCESS;
}

EXPORT int cuMemAdvise(uint64_t address, size_t size, int advice, int ordinal) {
    ENTER();
    (void)advice;
    context *current;
    TRY(current_context(&current));
    return check_hint(address, size, ordinal);
}

// An asynchronous copy touches pageable memory only when the stream gets there. A synchronous one is
// done with it on return, but a copy from it may still be on its way to the card.
static int copy_on(void *stream, bool synchronous, uint64_t to, uint64_t from, size_t size) {
    queue *target;
    TRY(find_queue(stream, &target));
    TRY(synchronous ? check_not_captured(target) ?: check_capture_mode() : check_capturable(target));
    if (!size) return SUCCESS;
    if (!to || !from) return INVALID_VALUE;
    work copy = {.run = run_copy, .to = to, .from = from, .size = size};
    if (holding(to)) TRY(check_range(to, size));
    else copy.value |= PAGEABLE_TO;
    if (holding(from)) TRY(check_range(from, size));
    else copy.value |= PAGEABLE_FROM;
    if (synchronous && copy.value == PAGEABLE_FROM) {
        reach(record(target));
        copy.staged = memcpy(malloc(size), (void *)from, size);
        copy.from = (uint64_t)copy.staged;
    }
    submit(target, copy, (mark){0});
    if (synchronous && copy.value & PAGEABLE_TO) reach(record(target));
    return synchronous ? target->context->sticky : SUCCESS;
}

EXPORT int cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, void *stream) {
    ENTER();
    return copy_on(stream, false, to, from, size);
}

EXPORT int cuMemcpy(uint64_t to, uint64_t from, size_t size) {
    ENTER();
    return copy_on(NULL, true, to, from, size);
}

EXPORT int cuMemcpy_ptds(uint64_t to, uint64_t from, size_t size) {
    ENTER();
    return copy_on((void *)PER_THREAD_STREAM, true, to, from, size);
}

EXPORT int cuMemsetD8Async(uint64_t to, unsigned char value, size_t size, void *stream) {
    ENTER();
    queue *target;
    TRY(find_queue(stream, &target));
    TRY(check_capturable(target));
    if (!size) return SUCCESS;
    TRY(check_range(to, size));
    submit(target, (work){.run = run_fill, .to = to, .size = size, .value = value}, (mark){0});
    return SUCCESS;
}

EXPORT void fake_cuda_set_capacity(int ordinal, uint64_t bytes) {
    CONTROL();
    devices[ordinal].capacity = bytes;
}

EXPORT void fake_cuda_set_taken(int ordinal, uint64_t bytes) {
    CONTROL();
    devices[ordinal].taken_by_others = bytes;
}

EXPORT uint64_t fake_cuda_held(int ordinal) {
    CONTROL();
    return devices[ordinal].held;
}

EXPORT uint64_t fake_cuda_peak(int ordinal) {
    CONTROL();
    return devices[ordinal].peak;
}

// Fills in the base, size, kind, device and residence of the allocation that holds an address.
EXPORT uint64_t fake_cuda_find(uint64_t address, uint64_t out[5]) {
    CONTROL();
    const allocation *block = holding(address);
    if (!block) return false;
    uint64_t fields[] = {block->address, block->size, block->kind, block->context->device, block->resident};
    memcpy(out, fields, sizeof fields);
    return true;
}
