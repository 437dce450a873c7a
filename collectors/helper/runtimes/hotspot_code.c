// Tells what an address in HotSpot's code cache is: the interpreter, a stub or a compiled method
// (an nmethod), how large its frame is there, and which methods were inlined at that place.
#include "base/clock.h"
#include "base/dict.h"
#include "base/text.h"
#include "collectors/helper/bisect.h"
#include "collectors/helper/instruction.h"
#include "collectors/helper/runtimes/hotspot.h"

enum { MAX_SITES = 4096, MAX_HOPS = 1024, MAX_FRAME_WORDS = 1 << 16, WORD = sizeof(uint64_t) };

const CodeHeap *hotspot_heap_at(const RuntimeProcess *process, uint64_t pc) {
    const Hotspot *vm = process->state;
    for (const CodeHeap *heap = vm->heaps; heap < vm->heaps + MAX_CODE_HEAPS; heap++)
        if (pc >= heap->start && pc < heap->end)
            return heap;
    return NULL;
}

static bool is_in_use(RuntimeProcess *process, uint64_t blob) {
    const Hotspot *vm = process->state;
    return hotspot_field(process, blob - vm->block_size, VM_BLOCK_IS_USED) == 1;
}

// The heap's map has a byte for each segment, which says how far to go back towards the first of
// its block. 0 if there is no blob.
static uint64_t find_blob(RuntimeProcess *process, uint64_t pc) {
    enum { FREE_SEGMENT = 0xff };
    const Hotspot *vm = process->state;
    const CodeHeap *heap = hotspot_heap_at(process, pc);
    if (!heap)
        return 0;
    uint64_t segment = (pc - heap->start) >> heap->segment_bits;
    for (size_t hops = 0; hops < MAX_HOPS; hops++) {
        uint8_t back = 0;
        if (!memory_read(&process->memory, heap->segment_map + segment, &back, sizeof back) ||
            back == FREE_SEGMENT || back > segment)
            return 0;
        if (back == 0) {
            uint64_t blob = heap->start + (segment << heap->segment_bits) + vm->block_size;
            bool has_pc = pc - blob < hotspot_field(process, blob, VM_BLOB_SIZE);
            return has_pc && is_in_use(process, blob) ? blob : 0;
        }
        segment -= back;
    }
    return 0;
}

// Version 23 has made offsets of several pointers.
static uint64_t address_in(RuntimeProcess *process, uint64_t blob, VmField field, uint64_t base) {
    const Hotspot *vm = process->state;
    return hotspot_field(process, blob, field) + (vm->fields[field].size == WORD ? 0 : base);
}

// An nmethod's debug information. Each call and each safepoint has a PcDesc, which leads to a chain
// of scopes: the method at that place, the one that has inlined it, and so on.
typedef struct {
    uint64_t pcs; // by their offsets in the code
    uint64_t pc_count;
    uint64_t scopes;
    uint64_t methods; // that the scopes refer to, counted from 1
} DebugInfo;

static DebugInfo find_debug_info(RuntimeProcess *process, uint64_t blob) {
    const Hotspot *vm = process->state;
    uint64_t base =
        vm->version < 23 ? blob : hotspot_field(process, blob, VM_NMETHOD_IMMUTABLE_DATA);
    DebugInfo info = {.pcs = address_in(process, blob, VM_NMETHOD_PCS, base),
                      .scopes = address_in(process, blob, VM_NMETHOD_SCOPES, base)};
    uint64_t pcs_end =
        vm->version < 23 ? address_in(process, blob, VM_NMETHOD_DEPENDENCIES, blob) : info.scopes;
    info.pc_count = (pcs_end - info.pcs) / vm->pc_size;
    if (vm->version < 23)
        info.methods = address_in(process, blob, VM_NMETHOD_METADATA, blob);
    else if (vm->version < 25)
        info.methods = address_in(process, blob, VM_BLOB_DATA, blob) +
                       hotspot_field(process, blob, VM_NMETHOD_METADATA);
    else
        info.methods = hotspot_field(process, blob, VM_BLOB_MUTABLE_DATA) +
                       hotspot_field(process, blob, VM_BLOB_RELOCATION_SIZE);
    return info;
}

// Up to five bytes, of which all but the last are at least 192. From version 20, each is 1 higher.
static uint32_t read_number(RuntimeProcess *process, uint64_t *address) {
    enum { MAX_BYTES = 5, FIRST_HIGH_BYTE = 192, HIGH_BITS = 6 };
    uint32_t excess = ((const Hotspot *)process->state)->version >= 20;
    uint32_t number = 0;
    for (unsigned i = 0; i < MAX_BYTES; i++) {
        uint8_t byte = 0;
        memory_read(&process->memory, (*address)++, &byte, sizeof byte);
        number += (byte - excess) << (HIGH_BITS * i);
        if (byte < FIRST_HIGH_BYTE)
            break;
    }
    return number;
}

typedef struct {
    uint64_t method;
    uint32_t bytecode;
} InlineScope;

// Those of one PcDesc, the innermost first. Returns their number; 0 if there are none, or too many.
static size_t read_scopes(RuntimeProcess *process, const DebugInfo *info, uint64_t index,
                          InlineScope scopes[MAX_INLINED]) {
    const Hotspot *vm = process->state;
    if (index >= info->pc_count)
        return 0;
    uint64_t next = hotspot_field(process, info->pcs + index * vm->pc_size, VM_PC_SCOPE);
    size_t count = 0;
    for (; next && count < MAX_INLINED; count++) {
        uint64_t address = info->scopes + next;
        next = read_number(process, &address);
        uint64_t number = read_number(process, &address);
        scopes[count].method = memory_word(&process->memory, info->methods + (number - 1) * WORD);
        scopes[count].bytecode = read_number(process, &address);
    }
    return next ? 0 : count;
}

static int32_t offset_of_pc(RuntimeProcess *process, const DebugInfo *info, uint64_t index) {
    const Hotspot *vm = process->state;
    return (int32_t)hotspot_field(process, info->pcs + index * vm->pc_size, VM_PC_OFFSET);
}

// The first PcDesc that lies past this offset.
static uint64_t find_pc_after(RuntimeProcess *process, const DebugInfo *info, int32_t offset) {
    return COUNT_BEFORE(i, info->pc_count, offset_of_pc(process, info, i) <= offset);
}

// Moves on to the next instruction. Returns where this one may jump to, or 0.
static uint64_t pass_instruction(RuntimeProcess *process, uint64_t *address) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES] = {0};
    if (!memory_read(&process->memory, *address, bytes, sizeof bytes))
        process->memory.error = 0; // the heap ends there
    Instruction instruction = instruction_decode(bytes);
    bool jumps = instruction.flow == FLOW_BRANCH || instruction.flow == FLOW_JUMP;
    uint64_t target = jumps ? *address + (uint64_t)instruction.target : 0;
    *address += instruction.length;
    return target;
}

// A poll for a safepoint belongs to a loop, which ends with the first jump back over it. That may
// lead into the middle of an inner loop, whose own jumps back then tell the start.
static bool is_in_loop_of_poll(RuntimeProcess *process, uint64_t poll, uint64_t pc) {
    enum { MAX_LOOP_BYTES = 1024 };
    if (!hotspot_is_poll(process, poll))
        return false;
    uint64_t end = poll;
    uint64_t start = 0;
    while (!start && end - poll < MAX_LOOP_BYTES) {
        uint64_t target = pass_instruction(process, &end);
        start = poll - target < MAX_LOOP_BYTES ? target : 0;
    }
    if (!start || pc >= end)
        return false;
    for (uint64_t address = start; address < poll && pc < start;) {
        uint64_t target = pass_instruction(process, &address);
        start = target && poll - target < MAX_LOOP_BYTES ? MIN(start, target) : start;
    }
    return pc >= start;
}

// A call's scopes are exact, and a poll's hold in its loop. Any other place gets those that the
// PcDescs on both sides share, since the nearest may be of a method that has ended or not yet
// begun.
static void find_inlined(RuntimeProcess *process, uint64_t code, uint64_t pc, bool is_interrupted,
                         CodeSite *site) {
    DebugInfo info = find_debug_info(process, site->blob);
    uint64_t after = find_pc_after(process, &info, (int32_t)(pc - code));
    if (after == 0 || after == info.pc_count)
        return;
    uint64_t before = after - 1;
    uint64_t previous_pc = code + (uint64_t)offset_of_pc(process, &info, before);
    uint64_t next_pc = code + (uint64_t)offset_of_pc(process, &info, after);
    site->is_call = !is_interrupted && previous_pc == pc;
    if (site->is_call || is_in_loop_of_poll(process, previous_pc, pc))
        after = before;
    else if (is_in_loop_of_poll(process, next_pc, pc))
        before = after;

    InlineScope left[MAX_INLINED];
    InlineScope right[MAX_INLINED];
    size_t i = read_scopes(process, &info, before, left);
    size_t j = read_scopes(process, &info, after, right);
    if (i == 0 || j == 0 || left[--i].method != site->methods[0] ||
        right[--j].method != site->methods[0])
        return;
    for (; i > 0 && j > 0 && left[i].bytecode == right[j].bytecode &&
           left[i - 1].method == right[j - 1].method;
         i--, j--)
        site->methods[site->method_count++] = left[i - 1].method;
}

static uint64_t identity_of(RuntimeProcess *process, const CodeSite *site) {
    return hotspot_field(process, site->blob,
                         site->kind == SITE_COMPILED ? VM_NMETHOD_COMPILE_ID : VM_BLOB_NAME);
}

static bool read_site(RuntimeProcess *process, uint64_t pc, bool is_interrupted, CodeSite *site) {
    uint64_t blob = find_blob(process, pc);
    uint64_t words = blob ? hotspot_field(process, blob, VM_BLOB_FRAME_WORDS) : 0;
    if (!blob)
        return false;
    char name[16];
    hotspot_text(process, hotspot_field(process, blob, VM_BLOB_NAME), name, sizeof name);
    uint64_t code = address_in(process, blob, VM_BLOB_CODE, blob);
    // It is -1 for some stubs.
    int16_t complete_at = (int16_t)hotspot_field(process, blob, VM_BLOB_FRAME_COMPLETE);
    bool is_early = is_interrupted && (int64_t)(pc - code) < complete_at;
    bool is_native = text_equal(name, "native nmethod");
    *site = (CodeSite){.kind = text_equal(name, "Interpreter") ? SITE_INTERPRETER : SITE_STUB,
                       .frame_bytes = words < MAX_FRAME_WORDS ? (uint32_t)words * WORD : 0,
                       .has_saved_fp = true,
                       .has_record = !is_interrupted || text_after(name, "StubRoutines"),
                       .is_call = is_native,
                       .blob = blob};
    // The linkers of method handles are native nmethods without a frame.
    if ((!is_native && !text_equal(name, "nmethod")) || site->frame_bytes == 0) {
        site->frame_bytes = is_early ? 0 : site->frame_bytes;
        return true;
    }
    site->kind = SITE_COMPILED;
    site->methods[site->method_count++] = hotspot_field(process, blob, VM_NMETHOD_METHOD);
    if (is_early)
        hotspot_size_frame_in_prologue(process, address_in(process, blob, VM_NMETHOD_ENTRY, code),
                                       pc, site);
    else if (is_interrupted)
        hotspot_size_frame_in_epilogue(process, pc, site);
    if (is_native)
        return true;
    site->is_deopt_handler = pc == address_in(process, blob, VM_NMETHOD_DEOPT_HANDLER, blob) ||
                             pc == address_in(process, blob, VM_NMETHOD_DEOPT_MH_HANDLER, blob);
    site->original_pc_at = (uint32_t)hotspot_field(process, blob, VM_NMETHOD_ORIGINAL_PC);
    find_inlined(process, code, pc, is_interrupted, site);
    return true;
}

static size_t size_of_site(const CodeSite *site) {
    return offsetof(CodeSite, methods) + site->method_count * sizeof *site->methods;
}

// Code is freed, and its place is used again. So a site holds only for samples that are older than
// the last look at its blob.
static bool still_holds(RuntimeProcess *process, CodeSite *site, uint64_t sample_ns) {
    if (sample_ns <= site->checked_ns)
        return true;
    if (!is_in_use(process, site->blob) || identity_of(process, site) != site->identity)
        return false;
    site->checked_ns = monotonic_ns();
    return true;
}

bool hotspot_site_at(RuntimeProcess *process, uint64_t pc, bool is_interrupted, uint64_t sample_ns,
                     CodeSite *site) {
    static Dict sites = {.limit = MAX_SITES}; // of all processes, each cut after its last method
    uint64_t key[] = {process->memory.serial, pc, is_interrupted};
    void *known = dict_get(&sites, key, sizeof key);
    if (known) {
        memcpy(site, known, offsetof(CodeSite, methods));
        if (still_holds(process, site, sample_ns)) {
            memcpy(known, site, offsetof(CodeSite, methods));
            memcpy(site, known, size_of_site(site));
            dict_touch(&sites, known);
            return true;
        }
        dict_remove(&sites, known);
    }
    process->memory.error = 0;
    if (!read_site(process, pc, is_interrupted, site))
        return false;
    site->identity = identity_of(process, site);
    site->checked_ns = monotonic_ns();
    if (process->memory.error)
        return false;
    if ((known = dict_put(&sites, key, sizeof key, size_of_site(site))))
        memcpy(known, site, size_of_site(site));
    return true;
}
