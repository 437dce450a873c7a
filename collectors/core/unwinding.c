#include "collectors/core/unwinding.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/passing.h"
#include "collectors/helper/client.h"

#define STALLED_NS (2 * NS_PER_SECOND) // nobody waits for it any longer
#define HUNG_NS (10 * NS_PER_SECOND)
#define GATHER_NS (100 * NS_PER_MS) // waking the unwinder costs as much as many samples
#define MIN_PAUSE_NS (100 * NS_PER_MS)
#define MAX_PAUSE_NS (30 * NS_PER_SECOND)

enum { AT_ONCE = 1, READ_BYTES = 128 << 10 };

static const Unwound no_stack = {.problems = PROBLEM(STACK_UNWINDER_BEHIND)};

static void answer_first(Unwinding *self, const Unwound *stack) {
    Awaited *first = STAILQ_FIRST(&self->awaited);
    STAILQ_REMOVE_HEAD(&self->awaited, link);
    first->take(first, stack);
}

static void stop(Unwinding *self) {
    while (!STAILQ_EMPTY(&self->awaited))
        answer_first(self, &no_stack);
    if (self->queue)
        munmap(self->queue, self->settings.queue_bytes + sizeof(Vouched));
    runtime_feed_reset(&self->runtimes);
    self->note = (RuntimeNote){0};
    self->queue = NULL;
    close_fd(&self->socket);
    buffer_free(&self->answers);
    self->sent = self->filled = (QueuePart){0};
    self->filled_samples = self->sent_samples = self->memory_bytes = 0;
    self->finished_batches = ++self->sent_batches;
    self->watch.fd = -1;
    self->watch.due_ns = 0;
}

static void settle(Unwinding *self) {
    jobs_note_progress();
    if (self->is_settled)
        return;
    self->is_settled = true;
    if (self->on_settled)
        self->on_settled(self->data);
}

static void fail(Unwinding *self, const char *what) {
    uint64_t now_ns = monotonic_ns();
    stop(self);
    if (now_ns - self->started_ns > MAX_PAUSE_NS)
        self->pause_ns = 0;
    self->pause_ns = MIN(MAX(2 * self->pause_ns, MIN_PAUSE_NS), MAX_PAUSE_NS);
    self->watch.due_ns = now_ns + self->pause_ns;
    self->has_failed = true;
    self->restarts++;
    log_warn("the unwinder %s; stacks are [truncated] until a new one runs", what);
    settle(self);
}

static void fail_to_start(Unwinding *self, int code) {
    Error cause;
    error_format(&cause, "can't be started: %s",
                 code == -ESRCH ? "its keeper is gone, so restart the exporter" : strerror(-code));
    fail(self, cause.message);
}

static void ask_for_unwinder(Unwinding *self) {
    self->started_ns = monotonic_ns();
    int socket = helper_start_unwinder(&self->settings, self->has_failed);
    if (socket < 0) {
        fail_to_start(self, socket);
        return;
    }
    self->has_failed = false;
    self->watch.fd = self->socket = socket;
}

static bool is_working(const Unwinding *self) {
    return self->finished_batches < self->sent_batches;
}

static void expect_answer(Unwinding *self) {
    self->heard_ns = monotonic_ns();
    self->watch.due_ns = is_working(self) ? self->heard_ns + STALLED_NS : 0;
}

// Records alone can wait for the next refresh.
static void plan_batch(Unwinding *self) {
    if (self->filled.bytes > self->settings.queue_bytes / 4)
        self->flush.due_ns = AT_ONCE;
    else if (self->filled_samples > 0 && !self->flush.due_ns)
        self->flush.due_ns = monotonic_ns() + GATHER_NS;
}

// NULL unless that leaves `spare` bytes.
static void *reserve(Unwinding *self, MessageKind kind, size_t size, size_t spare) {
    size_t used = self->sent.bytes + self->filled.bytes;
    if (!self->queue || used + size + spare > self->settings.queue_bytes)
        return NULL;
    Message *message = (Message *)(self->queue + used);
    *message = (Message){.kind = (uint16_t)kind, .size = (uint32_t)size};
    self->filled.bytes += size;
    if (kind == MESSAGE_SAMPLE)
        self->filled_samples++;
    plan_batch(self);
    return message;
}

// Nothing may pass a gap in the records.
static bool catch_up(Unwinding *self) {
    if (self->needs_rescan && reserve(self, MESSAGE_RESCAN, sizeof(Message), 0)) {
        self->needs_rescan = false;
        runtime_feed_reset(&self->runtimes); // an exec may have gone unseen
    }
    return !self->needs_rescan;
}

static void send_batch(void *data) {
    Unwinding *self = data;
    if (!self->queue || is_working(self))
        return;
    catch_up(self);
    Batch batch = {.size = self->filled.bytes};
    if (send(self->socket, &batch, sizeof batch, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        fail(self, "has ended");
        return;
    }
    self->sent_batches++;
    self->sent_samples = self->filled_samples;
    self->filled_samples = 0;
    self->sent = self->filled;
    self->filled = (QueuePart){0};
    expect_answer(self);
}

static void take_queue(Unwinding *self) {
    size_t size = self->settings.queue_bytes;
    CLEANUP(close_fd) int memory = passing_receive_opened(self->socket);
    void *queue = memory < 0 ? MAP_FAILED
                             : mmap(NULL, size + sizeof(Vouched), PROT_READ | PROT_WRITE,
                                    MAP_SHARED, memory, 0);
    if (queue == MAP_FAILED) {
        fail_to_start(self, memory < 0 ? memory : last_error());
        return;
    }
    self->queue = queue;
    self->needs_rescan = true;
    send_batch(self);
}

bool unwound_parse(Unwound *stack, const Message *message) {
    stack->count = 0;
    stack->runtime_problem = RUNTIME_FINE;
    stack->is_complete = message->kind == MESSAGE_COMPLETE_STACK;
    stack->problems = message->problems;
    for (size_t offset = sizeof *message; offset < message->size;) {
        const Frame *frame = (const Frame *)((const char *)message + offset);
        if (stack->count == MAX_FRAMES || !frame_is_valid(frame, message->size - offset))
            return false;
        stack->frames[stack->count++] = frame;
        offset += frame->size;
    }
    return true;
}

static bool take_progress(Unwinding *self, const Progress *progress) {
    if (progress->header.size != sizeof *progress || !is_working(self) ||
        (progress->has_finished_batch && self->sent_samples > 0))
        return false;
    self->memory_bytes = progress->memory_bytes;
    for (size_t i = 0; i < FILE_PROBLEMS; i++)
        self->file_problems[i] += progress->file_problems[i];
    if (progress->has_finished_batch) {
        self->finished_batches++;
        memmove(self->queue, self->queue + self->sent.bytes, self->filled.bytes);
        self->sent = (QueuePart){0};
    }
    return true;
}

static bool take_note(Unwinding *self, const RuntimeNote *note) {
    if (note->header.size != sizeof *note)
        return false;
    self->note = *note;
    return runtime_feed_take_note(&self->runtimes, &self->note,
                                  (Vouched *)(self->queue + self->settings.queue_bytes));
}

static bool take_answer(Unwinding *self, const Message *message) {
    if (message->kind == MESSAGE_PROGRESS)
        return take_progress(self, (const Progress *)message);
    if (message->kind == MESSAGE_RUNTIME_NOTE)
        return take_note(self, (const RuntimeNote *)message);
    Unwound stack;
    if (self->sent_samples == 0 || !unwound_parse(&stack, message))
        return false;
    if (stack.problems & PROBLEM(STACK_RETURN_PROBE))
        runtime_feed_note_return_probe(&self->runtimes);
    stack.runtime = self->note.runtime;
    stack.runtime_problem = self->note.problem;
    self->note.problem = RUNTIME_FINE;
    self->sent_samples--;
    answer_first(self, &stack);
    return true;
}

static bool take_answers(Unwinding *self) {
    Buffer *answers = &self->answers;
    size_t offset = 0;
    while (answers->length - offset >= sizeof(Message)) {
        const Message *message = (const Message *)(answers->data + offset);
        if (message->size < sizeof *message || message->size > MAX_MESSAGE_BYTES ||
            message->size % 8 != 0)
            return false;
        if (message->size > answers->length - offset)
            break;
        if (!take_answer(self, message))
            return false;
        offset += message->size;
    }
    answers->length -= offset;
    memmove(answers->data, answers->data + offset, answers->length);
    return true;
}

static void on_silence(Unwinding *self) {
    if (!is_working(self))
        return;
    self->watch.due_ns = self->heard_ns + HUNG_NS;
    if (monotonic_ns() >= self->watch.due_ns)
        fail(self, "hangs, probably on a file system that doesn't answer");
    else
        settle(self);
}

static void listen_to_unwinder(Unwinding *self) {
    Buffer *answers = &self->answers;
    if (!buffer_reserve(answers, READ_BYTES)) {
        fail(self, "can't be heard for lack of memory");
        return;
    }
    ssize_t length = recv(self->socket, answers->data + answers->length, READ_BYTES, MSG_DONTWAIT);
    if (length < 0 && errno == EAGAIN) {
        on_silence(self);
        return;
    }
    answers->length += (size_t)MAX(length, 0);
    if (length <= 0 || !take_answers(self)) {
        fail(self, length <= 0 ? "has ended" : "has answered nonsense");
        return;
    }
    expect_answer(self);
    if (is_working(self))
        return;
    plan_batch(self);
    if (self->wanted_batches > self->sent_batches)
        self->flush.due_ns = AT_ONCE;
    settle(self);
}

static void on_news(void *data) {
    Unwinding *self = data;
    if (self->queue)
        listen_to_unwinder(self);
    else if (self->socket >= 0)
        take_queue(self);
    else
        ask_for_unwinder(self);
}

void unwinding_open(Unwinding *self, Context *context) {
    *self = (Unwinding){.context = context,
                        .watch = {.fd = -1, .fire = on_news, .data = self},
                        .flush = {.fd = -1, .fire = send_batch, .data = self},
                        .socket = -1,
                        .runtimes.context = context};
    STAILQ_INIT(&self->awaited);
    loop_add(context->loop, &self->watch);
    loop_add(context->loop, &self->flush);
}

void unwinding_stop(Unwinding *self) {
    stop(self);
    stream_remove(&self->context->records->stream, &self->runtimes.output);
    self->settings = (UnwinderSettings){0};
    self->is_settled = false;
}

void unwinding_close(Unwinding *self) {
    runtime_feed_close(&self->runtimes);
    loop_remove(self->context->loop, &self->watch);
    loop_remove(self->context->loop, &self->flush);
}

void unwinding_configure(Unwinding *self, const UnwinderSettings *settings) {
    if (memcmp(settings, &self->settings, sizeof *settings) == 0)
        return;
    stop(self);
    self->settings = *settings;
    self->watch.due_ns = AT_ONCE;
}

void unwinding_add_record(Unwinding *self, const struct perf_event_header *record) {
    runtime_feed_follow(&self->runtimes, record);
    Message *message =
        catch_up(self) ? reserve(self, MESSAGE_RECORD, sizeof *message + record->size, 0) : NULL;
    if (message)
        memcpy(message + 1, record, record->size);
    else
        self->needs_rescan = true;
}

// When the queue is nearly full, or its workload has half of it, a sample goes without its copy. It
// still gets its innermost frame.
static SampleMessage *reserve_sample(Unwinding *self, SampleMessage *head) {
    size_t size = sizeof *head + head->chain_length * sizeof(uint64_t) + head->side_size;
    size_t owner = (head->cgroup_id ?: head->pid) % QUEUE_OWNERS;
    size_t taken = self->sent.copied_bytes[owner] + self->filled.copied_bytes[owner];
    SampleMessage *message = NULL;
    if (taken < self->settings.queue_bytes / 2)
        message =
            reserve(self, MESSAGE_SAMPLE, size + head->stack_size, self->settings.queue_bytes / 8);
    if (message) {
        self->filled.copied_bytes[owner] += head->stack_size;
        return message;
    }
    head->stack_size = 0;
    head->lacks_copy = true;
    return reserve(self, MESSAGE_SAMPLE, size, self->settings.queue_bytes / 32);
}

void unwinding_add_sample(Unwinding *self, const RawSample *sample, SampleMessage head,
                          Awaited *awaited) {
    head.time_ns = sample->time_ns;
    head.cgroup_id = sample->cgroup_id;
    head.pid = sample->pid;
    head.tid = sample->tid;
    head.chain_length = (uint32_t)sample->chain_length;
    head.has_registers = sample->registers && !head.is_kernel_only;
    if (head.has_registers) {
        memcpy(head.registers, sample->registers, sizeof head.registers);
        head.stack_size = sample->is_32_bit ? 0 : (uint32_t)sample->stack_size & ~7U;
    }
    RawSample completed = *sample;
    runtime_feed_complete(&self->runtimes, &completed);
    head.side_size = head.has_registers ? (uint32_t)completed.side_size : 0;
    SampleMessage *message = catch_up(self) ? reserve_sample(self, &head) : NULL;
    if (!message) {
        awaited->take(awaited, &no_stack);
        return;
    }
    head.header = message->header;
    *message = head;
    memcpy(message->words, sample->chain, head.chain_length * sizeof(uint64_t));
    memcpy(message->words + head.chain_length, sample->stack, head.stack_size);
    if (head.side_size > 0)
        memcpy(message->words + head.chain_length + head.stack_size / 8, completed.side,
               head.side_size);
    STAILQ_INSERT_TAIL(&self->awaited, awaited, link);
}

uint64_t unwinding_flush(Unwinding *self) {
    self->flush.due_ns = AT_ONCE;
    self->wanted_batches = self->filled_samples > 0 ? self->sent_batches + 1 : self->sent_batches;
    return self->wanted_batches;
}

bool unwinding_has_served(const Unwinding *self, uint64_t ticket) {
    return self->finished_batches >= ticket ||
           (is_working(self) && monotonic_ns() >= self->heard_ns + STALLED_NS);
}
