#include "collectors/helper/runtimes/runtimes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/dict.h"
#include "base/text.h"
#include "collectors/helper/opener.h"

#define FIRST_RETRY_NS (NS_PER_SECOND / 4)
#define MAX_RETRY_NS (60 * NS_PER_SECOND)
#define REPLAN_NS NS_PER_SECOND
#define KEEP_IDLE_NS (120 * NS_PER_SECOND)

static const RuntimeModule *const modules[RUNTIME_KINDS] = {
    [RUNTIME_PYTHON] = &python_module,
    [RUNTIME_JAVA] = &hotspot_module,
    [RUNTIME_NODE] = &node_module,
};

typedef struct {
    RuntimeProcess process;
    RuntimeKind kind;
    RuntimeProblem problem;  // why it isn't open
    uint64_t known_since_ns; // of its AddressSpace
    uint64_t used_ns;
    uint64_t retry_ns;
    uint64_t pause_ns;
    uint64_t planned_ns;
} Followed;

static RuntimeSet enabled;
static Dict followed; // by pid, in the order of their last samples

// The sample in hand.
static struct {
    Followed *process; // NULL if it has no runtime
    bool is_read;      // so its module takes part
    RuntimeWalk walk;
    size_t start; // of its frames of user space, in the output
    size_t start_depth;
    WalkedFrame frames[MAX_FRAMES]; // by depth from there
    size_t noted;
    RuntimeNote note;
} now;

void runtimes_configure(const UnwinderSettings *settings) {
    enabled = (RuntimeSet)settings->runtimes;
    runtime_limit_cache(settings->memory_bytes / 8);
}

static void close_module(Followed *self) {
    if (self->process.state && modules[self->kind]->close)
        modules[self->kind]->close(&self->process);
    free(self->process.state);
    self->process = (RuntimeProcess){.memory = self->process.memory};
}

static void forget(Followed *self) {
    close_module(self);
    dict_remove(&followed, self);
}

void runtimes_sweep(uint64_t now_ns) {
    for (Followed *oldest;
         (oldest = dict_oldest(&followed)) && oldest->used_ns + KEEP_IDLE_NS < now_ns;)
        forget(oldest);
}

// Where the file's first page is. Only its code is among the mappings that we follow.
static uint64_t find_header(uint32_t tid, const Mapping *code, int *error) {
    CLEANUP(close_fd) int fd = opener_open(OPEN_MAPS, tid, "");
    CLEANUP(close_file) FILE *maps = fd >= 0 ? fdopen(fd, "r") : NULL;
    *error = fd == -EACCES || fd == -EPERM ? -EACCES : -ESRCH;
    if (!maps)
        return 0;
    take_fd(&fd);
    uint64_t header = 0;
    for (char line[PATH_MAX + 256]; fgets(line, sizeof line, maps);) {
        uint64_t start = 0;
        uint64_t offset = 0;
        uint64_t inode = 0;
        // NOLINTNEXTLINE(cert-err34-c): the kernel wrote them
        if (sscanf(line, "%" SCNx64 "-%*x %*s %" SCNx64 " %*s %" SCNu64, &start, &offset, &inode) !=
            3)
            continue;
        if (start > code->start)
            break;
        if (offset == 0 && inode == code->file->name->inode)
            header = start;
    }
    if (header)
        *error = 0;
    return header;
}

static RuntimeProblem open_module(Followed *self, const Mapping *code, uint32_t tid) {
    const RuntimeModule *module = modules[self->kind];
    RuntimeProcess *process = &self->process;
    if (!module)
        return RUNTIME_UNKNOWN;
    if (!(enabled & RUNTIME_BIT(self->kind)))
        return RUNTIME_OFF;
    uint64_t header = find_header(tid, code, &process->memory.error);
    if (!header || !loaded_file_open(&process->file, &process->memory, header))
        return memory_problem(&process->memory) ?: RUNTIME_UNSUPPORTED;
    if (!(process->state = calloc(1, module->state_size + 1)))
        return RUNTIME_OVER_LIMIT;
    process->path = code->file->name->path;
    process->plan = (RuntimePlan){.runtime = self->kind, .serial = process->memory.serial};
    RuntimeProblem problem = module->open(process);
    process->path = NULL;
    if (problem)
        close_module(self);
    return problem ? memory_problem(&process->memory) ?: problem : RUNTIME_FINE;
}

// Of several runtimes in one process, the first that opens is taken. Otherwise the problem is that
// of the first kind.
static void open_any(Followed *self, const AddressSpace *space, uint32_t tid) {
    RuntimeKind first_kind = RUNTIME_KINDS;
    RuntimeProblem first_problem = RUNTIME_STALE;
    enum { MAX_TRIES = 8 };
    for (size_t i = 0, tries = 0; i < space->count && tries < MAX_TRIES; i++) {
        const Mapping *code = &space->mappings[i];
        RuntimeKind kind = runtime_of_file(code->file->name->path);
        if (kind == RUNTIME_KINDS)
            continue;
        tries++;
        self->kind = kind;
        if (!(self->problem = open_module(self, code, tid)))
            return;
        if (kind < first_kind) {
            first_kind = kind;
            first_problem = self->problem;
        }
    }
    self->kind = first_kind < RUNTIME_KINDS ? first_kind : self->kind;
    self->problem = first_problem;
}

static bool maps_a_runtime(const AddressSpace *space) {
    for (size_t i = 0; i < space->count; i++)
        if (runtime_of_file(space->mappings[i].file->name->path) != RUNTIME_KINDS)
            return true;
    return false;
}

static Followed *follow(AddressSpace *space, uint32_t tid, uint64_t now_ns) {
    static uint32_t serials;
    uint64_t version = space->known_since_ns + space->count;
    if (space->version_without_runtime == version)
        return NULL;
    Followed *self = dict_get(&followed, &space->pid, sizeof space->pid);
    if (self && self->known_since_ns != space->known_since_ns) {
        forget(self);
        self = NULL;
    }
    if (!self) {
        if (!maps_a_runtime(space)) {
            space->version_without_runtime = version;
            return NULL;
        }
        if (dict_count(&followed) == MAX_PLANS)
            forget(dict_oldest(&followed));
        if (!(self = dict_put(&followed, &space->pid, sizeof space->pid, sizeof *self)))
            return NULL;
        *self = (Followed){.process.memory = {.pid = space->pid, .serial = ++serials},
                           .problem = RUNTIME_STALE,
                           .known_since_ns = space->known_since_ns};
    }
    dict_touch(&followed, self);
    self->used_ns = now_ns;
    if (self->problem && now_ns >= self->retry_ns) {
        open_any(self, space, tid);
        self->pause_ns = MIN(MAX(2 * self->pause_ns, FIRST_RETRY_NS), MAX_RETRY_NS);
        self->retry_ns = now_ns + self->pause_ns;
    }
    return self;
}

// Again and again, since the exporter drops a plan when in doubt. It takes one only after a read.
static void send_plan(Followed *self, uint64_t now_ns) {
    RuntimeProcess *process = &self->process;
    if (self->planned_ns && now_ns < self->planned_ns + REPLAN_NS)
        return;
    self->planned_ns = now_ns;
    now.note.has_plan = memory_word(&process->memory, process->file.start) != 0;
    now.note.plan = process->plan;
}

void runtimes_begin(RuntimeWalk walk, AddressSpace *space, uint64_t now_ns) {
    Followed *self = now.process = follow(space, walk.sample->tid, now_ns);
    if (!self)
        return;
    self->process.memory.error = 0;
    walk.process = &self->process;
    walk.sampled = *walk.thread;
    walk.problem = self->problem;
    bool needs_side = !walk.problem && self->process.has_plan;
    if (needs_side)
        walk.side = side_record_of(walk.sample, self->process.memory.serial,
                                   walk.sampled.registers[REGISTER_SP]);
    if (needs_side && !walk.side) {
        walk.problem = RUNTIME_UNRECORDED;
        send_plan(self, now_ns);
    }
    now.walk = walk;
    now.is_read = !walk.problem;
    now.start = walk.out->length;
    now.start_depth = *walk.depth;
    now.noted = 0;
}

bool runtimes_step(void) {
    if (!now.is_read)
        return true;
    RuntimeWalk *walk = &now.walk;
    const RuntimeModule *module = modules[now.process->kind];
    if (module->step && !module->step(walk))
        return false;
    size_t index = *walk->depth - now.start_depth;
    if (index >= MAX_FRAMES)
        return false;
    while (now.noted < index)
        now.frames[now.noted++] = (WalkedFrame){0};
    const uint64_t *registers = walk->thread->registers;
    now.frames[index] = (WalkedFrame){.pc = registers[REGISTER_PC],
                                      .sp = walk->thread->has_lost_sp ? 0 : registers[REGISTER_SP],
                                      .fp = registers[REGISTER_FP]};
    now.noted = index + 1;
    return true;
}

static bool merge(const RuntimeModule *module, bool is_complete) {
    static Buffer walked;
    RuntimeWalk *walk = &now.walk;
    walked.length = 0;
    buffer_add(&walked, walk->out->data + now.start, walk->out->length - now.start);
    if (walked.failed) {
        buffer_free(&walked);
        walk->problem = RUNTIME_OVER_LIMIT;
        return is_complete;
    }
    size_t count = 0;
    for (size_t offset = 0; offset < walked.length && count < MAX_FRAMES; count++) {
        if (count >= now.noted)
            now.frames[count] = (WalkedFrame){0};
        now.frames[count].frame = (const Frame *)(walked.data + offset);
        offset += now.frames[count].frame->size;
    }
    walk->out->length = now.start;
    *walk->depth = now.start_depth;
    return module->merge(walk, now.frames, count, is_complete);
}

// A program may only embed a runtime, and then most of its stacks lack nothing.
static bool is_in_runtime(void) {
    const Buffer *out = now.walk.out;
    for (size_t offset = now.start; offset < out->length;) {
        const Frame *frame = (const Frame *)(out->data + offset);
        if (runtime_of_file(frame_file(frame)) == now.process->kind ||
            text_equal(frame_name(frame), "[jit]"))
            return true;
        offset += frame->size;
    }
    return false;
}

bool runtimes_finish(bool is_complete) {
    if (!now.process)
        return is_complete;
    if (!now.walk.out->failed) {
        const RuntimeModule *module = modules[now.process->kind];
        if (now.is_read && module->merge)
            is_complete = merge(module, is_complete);
        now.note.pid = now.process->process.memory.pid;
        now.note.runtime = now.process->kind;
        now.note.problem = now.is_read || is_in_runtime() ? now.walk.problem : RUNTIME_FINE;
    }
    now.process = NULL;
    now.is_read = false;
    return is_complete && !now.walk.is_too_deep;
}

void runtimes_insert_note(Buffer *answers, size_t offset) {
    RuntimeNote *note = &now.note;
    if ((note->problem || note->has_plan) && buffer_reserve(answers, sizeof *note)) {
        note->header = (Message){.kind = MESSAGE_RUNTIME_NOTE, .size = sizeof *note};
        memmove(answers->data + offset + sizeof *note, answers->data + offset,
                answers->length - offset);
        memcpy(answers->data + offset, note, sizeof *note);
        answers->length += sizeof *note;
    }
    note->problem = note->has_plan = 0;
}
