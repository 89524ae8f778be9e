// Work runs as late as CUDA's ordering rules allow: only when something waits for it. A missing
// wait therefore shows on every run.
#include "fake.h"

// A real launch queue is finite too. This also keeps a program that never waits in flat memory.
enum { QUEUE_DEPTH = 4096 };

static queue queues[MAX_QUEUES];
static int queues_used;
static uint64_t last_id, submissions;
static pthread_cond_t resumed = PTHREAD_COND_INITIALIZER;

static mark end_of(queue *target) { return (mark){target, target->submitted}; }

queue *open_queue(context *owner, bool blocking) {
    int i = 0;
    while (i < MAX_QUEUES && (queues[i].open || queues[i].head)) i++;
    if (i == MAX_QUEUES) {
        complain(0, "over %d streams are open or were destroyed with work that nothing waited for", MAX_QUEUES);
        abort();
    }
    if (i == queues_used) queues_used++;
    queue *slot = &queues[i];
    slot->open = true;
    slot->blocking = blocking;
    slot->stalled = false;
    slot->context = owner;
    slot->id = ++last_id;
    return slot;
}

void close_queues(context *owner) {
    for (int i = 0; i < queues_used; i++)
        if (queues[i].context == owner) queues[i].open = false;
}

// The legacy null stream and the blocking streams of its context wait for each other.
static bool waits_for(const queue *later, const queue *earlier) {
    const context *owner = later->context;
    if (later == earlier || earlier->context != owner || !earlier->head) return false;
    if (later == owner->everything) return true;
    if (later == owner->null_stream) return earlier->blocking;
    return later->blocking && earlier == owner->null_stream;
}

static void add_wait(work *item, mark point) {
    item->waits = realloc(item->waits, (item->wait_count + 1) * sizeof(mark));
    item->waits[item->wait_count++] = point;
}

void submit(queue *target, work item, mark also_after) {
    if (is_capturing(target)) return;
    for (int i = 0; i < queues_used; i++)
        if (waits_for(target, &queues[i])) add_wait(&item, end_of(&queues[i]));
    if (also_after.queue && also_after.queue->done < also_after.count) add_wait(&item, also_after);
    if (!item.run && !item.wait_count) return;

    work *queued = malloc(sizeof *queued);
    *queued = item;
    queued->context = target->context;
    *(target->head ? &target->tail->next : &target->head) = queued;
    target->tail = queued;
    target->newest = ++submissions;
    if (++target->submitted - target->done > QUEUE_DEPTH) reach((mark){target, target->done + 1});
}

mark record(queue *target) {
    submit(target, (work){0}, (mark){0});
    return end_of(target);
}

mark record_everything(context *owner) { return record(owner->everything); }

// Waiting drops the lock, so each turn of the loop looks at the queue afresh.
static bool run_until(mark point, bool may_wait) {
    queue *target = point.queue;
    while (target && target->done < point.count) {
        work *item = target->head;
        if (target->stalled) {
            if (!may_wait) return false;
            pthread_cond_wait(&resumed, &lock);
        } else if (item->wait_count) {
            mark wait = item->waits[item->wait_count - 1];
            if (wait.queue->done >= wait.count) item->wait_count--;
            else if (!run_until(wait, may_wait)) return false;
        } else {
            if (item->run && !item->context->sticky) item->run(item);
            target->head = item->next;
            target->done++;
            free(item->waits);
            free(item->staged);
            free(item);
        }
    }
    return true;
}

void reach(mark point) { run_until(point, true); }
bool reach_unless_stalled(mark point) { return run_until(point, false); }

static int newest_first(const void *a, const void *b) {
    return ((const mark *)a)->queue->newest > ((const mark *)b)->queue->newest ? -1 : 1;
}

// Newest stream first, so that work with no order between it runs the wrong way round. Work that
// other threads submit during a stall is not waited for.
int synchronize(context *owner) {
    mark ends[queues_used];
    int count = 0;
    for (int i = 0; i < queues_used; i++)
        if (queues[i].context == owner && queues[i].head) ends[count++] = end_of(&queues[i]);
    qsort(ends, count, sizeof *ends, newest_first);
    for (int i = 0; i < count; i++) reach(ends[i]);
    return owner->sticky;
}

uint64_t pending_work(void) {
    uint64_t count = 0;
    for (int i = 0; i < queues_used; i++)
        for (work *item = queues[i].head; item; item = item->next) count += item->run != NULL;
    return count;
}

// Returns a token for fake_cuda_resume, which must work after the stream is destroyed and from
// a thread with another context.
EXPORT queue *fake_cuda_stall(void *stream) {
    CONTROL();
    queue *target;
    if (find_queue(stream, &target)) return NULL;
    target->stalled = true;
    return target;
}

EXPORT void fake_cuda_resume(queue *target) {
    CONTROL();
    target->stalled = false;
    pthread_cond_broadcast(&resumed);
}

// Lets the card catch up with everything that no stall holds back.
EXPORT void fake_cuda_finish(void) {
    CONTROL();
    for (int i = 0; i < queues_used; i++)
        if (queues[i].head && !queues[i].stalled) reach(end_of(&queues[i]));
}
