#include "collectors/helper/unwinder.h"

#include <malloc.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "collectors/helper/address_spaces.h"
#include "collectors/helper/budget.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/kernel_symbols.h"
#include "collectors/helper/runtimes/runtimes.h"
#include "collectors/helper/walk.h"

#define ANSWER_NS (200 * NS_PER_MS)
#define SCAN_NS (2 * NS_PER_SECOND)
#define TIDY_NS NS_PER_SECOND

enum { ANSWER_BYTES = 64 << 10, SCAN_PAUSE_FACTOR = 20 };
enum { MAX_STACK_BYTES = MAX_FRAMES * (sizeof(Frame) + 3 * (MAX_NAME_BYTES + 8)) };

typedef struct {
    int socket;
    const UnwinderSettings *settings;
    Buffer answers;
    uint64_t answered_ns;
    Progress progress;
    bool needs_scan;
    uint64_t scan_ns; // no sooner than this
    uint64_t tidied_ns;
    size_t most_bytes; // since memory was last given back
} Unwinder;

static int send_answers(Unwinder *self, bool has_finished_batch) {
    self->progress.header = (Message){.kind = MESSAGE_PROGRESS, .size = sizeof self->progress};
    self->progress.has_finished_batch = has_finished_batch;
    buffer_add(&self->answers, &self->progress, sizeof self->progress);
    memset(self->progress.file_problems, 0, sizeof self->progress.file_problems);
    if (self->answers.failed)
        return -ENOMEM;
    for (size_t sent = 0; sent < self->answers.length;) {
        ssize_t length = send(self->socket, self->answers.data + sent, self->answers.length - sent,
                              MSG_NOSIGNAL);
        if (length < 0)
            return last_error();
        sent += (size_t)length;
    }
    self->answers.length = 0;
    self->answered_ns = monotonic_ns();
    return 0;
}

// A runtime's module may have named what no perf map did.
static bool has_unnamed_jit_frame(const Buffer *out, size_t offset) {
    for (const Frame *frame; offset < out->length; offset += frame->size) {
        frame = (const Frame *)(out->data + offset);
        if (text_equal(frame_name(frame), "[jit]"))
            return true;
    }
    return false;
}

static void answer_sample(Unwinder *self, const SampleMessage *sample, uint64_t now_ns) {
    Buffer *out = &self->answers;
    size_t start = out->length;
    buffer_add(out, &(Message){0}, sizeof(Message));
    Message answer = {0};
    file_bans_serve(sample->cgroup_id ?: sample->pid);
    walk_sample(sample, self->settings->stack_size, now_ns, out, &answer);
    file_bans_serve(0);
    if (answer.problems & PROBLEM(STACK_NO_PERF_MAP) && !out->failed &&
        !has_unnamed_jit_frame(out, start + sizeof answer))
        answer.problems &= (ProblemSet)~PROBLEM(STACK_NO_PERF_MAP);
    answer.size = (uint32_t)(out->length - start);
    if (!out->failed)
        *(Message *)(out->data + start) = answer;
    runtimes_insert_note(out, start);
}

static int take_batch(Unwinder *self, const char *bytes, size_t size) {
    memory_forget_pages();
    for (const Message *message; size > 0; bytes += message->size, size -= message->size) {
        message = (const Message *)bytes;
        if (message->kind == MESSAGE_RECORD) {
            spaces_follow((const struct perf_event_header *)(message + 1));
        } else if (message->kind == MESSAGE_RESCAN) {
            spaces_forget();
            self->needs_scan = true;
        } else {
            uint64_t now_ns = monotonic_ns();
            if (self->answers.length > ANSWER_BYTES || now_ns > self->answered_ns + ANSWER_NS)
                TRY(send_answers(self, false));
            answer_sample(self, (const SampleMessage *)message, now_ns);
        }
    }
    return 0;
}

static void tidy(Unwinder *self, uint64_t batch_time_ns) {
    spaces_sweep(batch_time_ns);
    spaces_trim();
    files_sweep(monotonic_ns());
    runtimes_sweep(monotonic_ns());
    size_t used = budget_trim();
    self->progress.memory_bytes = used;
    self->most_bytes = MAX(self->most_bytes, used);
    if (used < self->most_bytes - self->most_bytes / 16) {
        malloc_trim(0);
        self->most_bytes = used;
    }
}

static void scan(Unwinder *self) {
    uint64_t start_ns = monotonic_ns();
    spaces_scan(start_ns + SCAN_NS);
    self->needs_scan = false;
    self->scan_ns = start_ns + SCAN_PAUSE_FACTOR * (monotonic_ns() - start_ns);
}

void unwinder_serve(int socket, const char *queue, const UnwinderSettings *settings) {
    static Unwinder self;
    self.socket = socket;
    self.settings = settings;
    size_t memory = settings->memory_bytes;
    // Large blocks then go back to the kernel as they are freed.
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    mallopt(M_MXFAST, 0); // asking malloc what is in use would walk these lists
    budget_set(memory - memory / 8, files_evict);
    runtimes_configure(settings);
    files_open(settings->debug_dirs, self.progress.file_problems, memory / 4);
    spaces_set_limit(memory / 4);
    // With all the room that it can need, it can answer however short memory is.
    buffer_reserve(&self.answers,
                   ANSWER_BYTES + MAX_STACK_BYTES + sizeof(RuntimeNote) + sizeof(Progress));
    kernel_symbols_find(0, monotonic_ns());

    for (Batch batch; recv(socket, &batch, sizeof batch, MSG_WAITALL) == sizeof batch;) {
        uint64_t batch_time_ns = kernel_monotonic_ns();
        self.answered_ns = monotonic_ns();
        if (take_batch(&self, queue, batch.size) < 0)
            return;
        files_close_all();
        if (self.needs_scan && monotonic_ns() >= self.scan_ns)
            scan(&self);
        if (monotonic_ns() >= self.tidied_ns + TIDY_NS) {
            tidy(&self, batch_time_ns);
            self.tidied_ns = monotonic_ns();
        }
        if (send_answers(&self, true) < 0)
            return;
    }
}
