#include "collectors/helper/cfi.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>

#include "base/error.h"
#include "collectors/helper/bisect.h"
#include "collectors/helper/budget.h"

// Nearly all rules just give a register's place from the CFA. Such a rule is one operation.
enum { SAVED_NEAR_CFA = DW_OP_hi_user };

bool thread_read(const Thread *thread, uint64_t address, uint64_t *value) {
    uint64_t offset = address - thread->stack_start;
    if (thread->stack_size < sizeof *value || offset > thread->stack_size - sizeof *value)
        return false;
    memcpy(value, (const char *)thread->stack + offset, sizeof *value);
    return true;
}

enum { MAX_ENTRY_BYTES = 256 << 10, MAX_OWN_ROWS = 1 << 20 };

// How an entry starts. Those of functions (FDEs) refer to a common one (CIE).
typedef struct {
    uint32_t length;    // of the rest; 0 ends the table
    uint32_t to_common; // back from here; 0 in a common entry
    int32_t start;      // from here; all common compilers write it so
} EntryHead;

static int compare_starts(const void *first, const void *second) {
    const CfiRow *a = first;
    const CfiRow *b = second;
    return (a->start > b->start) - (a->start < b->start);
}

// Static programs often have no .eh_frame_hdr.
static int list_rows(Cfi *cfi, const ElfFile *file) {
    CLEANUP(buffer_free) Buffer rows = {0};
    EntryHead head;
    for (uint64_t offset = 0, seen = 0; offset + sizeof head <= cfi->entries_size;
         offset += sizeof head.length + head.length) {
        TRY(elf_file_read(file, cfi->entries_at + offset, sizeof head, &head));
        if (++seen > MAX_OWN_ROWS ||
            (rows.length + sizeof(CfiRow) >= rows.capacity && !budget_make_room(2 * rows.capacity)))
            return -ENOMEM;
        if (head.length > cfi->entries_size - offset)
            return -EBADMSG;
        CfiRow row = {.start =
                          (int32_t)(offset + offsetof(EntryHead, start) + (uint32_t)head.start),
                      .entry = (int32_t)offset};
        if (head.length > 0 && head.to_common > 0)
            buffer_add(&rows, &row, sizeof row);
    }
    if (rows.failed || rows.length == 0)
        return rows.failed ? -ENOMEM : -ENOENT;
    cfi->origin = cfi->entries_address;
    cfi->count = rows.length / sizeof(CfiRow);
    cfi->rows = realloc(rows.data, rows.length) ?: (void *)rows.data;
    rows = (Buffer){0};
    qsort(cfi->rows, cfi->count, sizeof(CfiRow), compare_starts);
    return 0;
}

static bool find_segment(const ElfFile *file, uint32_t type, uint64_t address, GElf_Phdr *segment) {
    for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, segment); i++)
        if (segment->p_type == type && (!address || address - segment->p_vaddr < segment->p_filesz))
            return true;
    return false;
}

// By the segments, since a program needs no sections to run.
static bool find_linkers_rows(Cfi *cfi, const ElfFile *file) {
    static const uint8_t usual[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                    DW_EH_PE_datarel | DW_EH_PE_sdata4};
    struct {
        uint8_t encodings[sizeof usual];
        int32_t to_entries;
        uint32_t count;
    } header;
    GElf_Phdr table;
    GElf_Phdr load;
    if (!find_segment(file, PT_GNU_EH_FRAME, 0, &table) ||
        elf_file_read(file, table.p_offset, sizeof header, &header) < 0 ||
        memcmp(header.encodings, usual, sizeof usual) != 0 ||
        sizeof header + header.count * sizeof(CfiRow) > table.p_filesz)
        return false;
    uint64_t address = table.p_vaddr + sizeof usual + (uint64_t)header.to_entries;
    if (!find_segment(file, PT_LOAD, address, &load))
        return false;
    *cfi = (Cfi){.entries_at = load.p_offset + (address - load.p_vaddr),
                 .entries_size = load.p_filesz - (address - load.p_vaddr),
                 .entries_address = address,
                 .origin = table.p_vaddr,
                 .rows_at = table.p_offset + sizeof header,
                 .count = header.count};
    return true;
}

int cfi_open(Cfi *cfi, const ElfFile *file) {
    *cfi = (Cfi){0};
    bool has_rows = find_linkers_rows(cfi, file);
    GElf_Shdr section;
    if (!elf_file_find(file, ".eh_frame", &section))
        return has_rows ? 0 : -ENOENT;
    cfi->entries_at = section.sh_offset;
    cfi->entries_size = section.sh_size;
    cfi->entries_address = section.sh_addr;
    if (section.sh_size > file->size)
        return -EBADMSG;
    return has_rows ? 0 : list_rows(cfi, file);
}

void cfi_close(Cfi *cfi) {
    free(cfi->rows);
    *cfi = (Cfi){0};
}

static int read_row(const Cfi *cfi, const ElfFile *file, size_t index, CfiRow *row) {
    if (!cfi->rows)
        return elf_file_read(file, cfi->rows_at + index * sizeof *row, sizeof *row, row);
    *row = cfi->rows[index];
    return 0;
}

// The last that starts at the address or before it.
static int find_row(const Cfi *cfi, const ElfFile *file, uint64_t address, CfiRow *row) {
    size_t low = COUNT_BEFORE(i, cfi->count, ({
                                  TRY(read_row(cfi, file, i, row));
                                  row->start <= (int64_t)(address - cfi->origin);
                              }));
    return low > 0 ? read_row(cfi, file, low - 1, row) : -ENOENT;
}

// Appends the entry at this offset into the table.
static int add_entry(const Cfi *cfi, const ElfFile *file, uint64_t offset, Buffer *out) {
    uint32_t length = 0;
    if (offset >= cfi->entries_size)
        return -EBADMSG;
    TRY(elf_file_read(file, cfi->entries_at + offset, sizeof length, &length));
    size_t size = sizeof length + length;
    if (size < sizeof(EntryHead) || size > MIN(cfi->entries_size - offset, MAX_ENTRY_BYTES))
        return -EBADMSG;
    if (!buffer_reserve(out, size))
        return -ENOMEM;
    out->length += size;
    return elf_file_read(file, cfi->entries_at + offset, size, out->data + out->length - size);
}

typedef struct {
    Elf64_Ehdr header;
    Elf64_Shdr sections[3];
    char names[16];
} ExcerptHead;

// libdw takes nothing less than an ELF file, so this makes one whose .eh_frame has just a
// function's entry and its common one. The former keeps its address, by which it refers to its
// code.
static int make_excerpt(const Cfi *cfi, const ElfFile *file, uint64_t address, Buffer *out) {
    uint64_t offset = address - cfi->entries_address;
    EntryHead entry;
    if (offset >= cfi->entries_size)
        return -EBADMSG;
    TRY(elf_file_read(file, cfi->entries_at + offset, sizeof entry, &entry));
    buffer_add(out, &(ExcerptHead){0}, sizeof(ExcerptHead));
    TRY(add_entry(cfi, file, offset + sizeof entry.length - entry.to_common, out));
    size_t entry_at = out->length;
    TRY(add_entry(cfi, file, offset, out));
    if (out->failed)
        return -ENOMEM;
    size_t common_size = entry_at - sizeof(ExcerptHead);
    entry.to_common = (uint32_t)(common_size + sizeof entry.length);
    memcpy(out->data + entry_at, &entry, sizeof entry);

    ExcerptHead *head = (ExcerptHead *)out->data;
    *head = (ExcerptHead){.header = {.e_type = ET_DYN,
                                     .e_machine = file->header.e_machine,
                                     .e_version = EV_CURRENT,
                                     .e_shoff = offsetof(ExcerptHead, sections),
                                     .e_ehsize = sizeof head->header,
                                     .e_shentsize = sizeof *head->sections,
                                     .e_shnum = ARRAY_SIZE(head->sections),
                                     .e_shstrndx = 1},
                          .sections[1] = {.sh_type = SHT_STRTAB,
                                          .sh_offset = offsetof(ExcerptHead, names),
                                          .sh_size = sizeof head->names},
                          .sections[2] = {.sh_name = 1,
                                          .sh_type = SHT_PROGBITS,
                                          .sh_addr = address - common_size,
                                          .sh_offset = sizeof *head,
                                          .sh_size = out->length - sizeof *head},
                          .names = "\0.eh_frame"};
    memcpy(head->header.e_ident, file->header.e_ident, EI_NIDENT);
    return 0;
}

static bool add(Rules *rules, uint8_t code, uint64_t index, uint64_t number) {
    if (rules->count == MAX_OPERATIONS || index >= REGISTER_COUNT)
        return false;
    rules->operations[rules->count++] =
        (Operation){.code = code, .index = (uint8_t)index, .number = (int64_t)number};
    return true;
}

// The many ways to write a register or a constant become one each.
static bool add_operation(Rules *rules, const Dwarf_Op *op) {
    if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
        return add(rules, DW_OP_bregx, op->atom - DW_OP_breg0, op->number);
    if (op->atom == DW_OP_bregx || op->atom == DW_OP_regx)
        return add(rules, DW_OP_bregx, op->number, op->atom == DW_OP_bregx ? op->number2 : 0);
    if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
        return add(rules, DW_OP_consts, 0, op->atom - DW_OP_lit0);
    if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts)
        return add(rules, DW_OP_consts, 0, op->number);
    return op->atom == DW_OP_stack_value ||
           (op->atom && op->atom != SAVED_NEAR_CFA && add(rules, op->atom, 0, op->number));
}

static bool add_expression(Rules *rules, const Dwarf_Op *ops, size_t count, bool is_address,
                           int target) {
    for (size_t i = 0; i < count; i++)
        if (!add_operation(rules, &ops[i]))
            return false;
    return (!is_address || add(rules, DW_OP_deref, 0, 0)) && add(rules, 0, (uint64_t)target, 0);
}

static bool add_register(Rules *rules, Dwarf_Frame *frame, int number) {
    Dwarf_Op room[3];
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    if (dwarf_frame_register(frame, number, room, &ops, &count) < 0)
        return false;
    // Any other register that is undefined is taken as unchanged, as libgcc does.
    if (count == 0) {
        rules->is_outermost |= ops && number == rules->return_register;
        return true;
    }
    uint8_t last = ops[count - 1].atom;
    if (count != 2 || ops[0].atom != DW_OP_call_frame_cfa || last != DW_OP_plus_uconst)
        return add_expression(rules, ops, count, last != DW_OP_stack_value && last != DW_OP_regx,
                              number);
    if (number == REGISTER_FP)
        rules->frame_pointer_offset = (int32_t)ops[1].number;
    return add(rules, SAVED_NEAR_CFA, (uint64_t)number, ops[1].number);
}

static bool copy_rules(Rules *rules, Dwarf_Frame *frame) {
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    int return_register = dwarf_frame_info(frame, NULL, NULL, &rules->is_signal_frame);
    if (return_register < 0 || return_register >= REGISTER_COUNT ||
        dwarf_frame_cfa(frame, &ops, &count) < 0 || count == 0 ||
        !add_expression(rules, ops, count, false, REGISTER_SP))
        return false;
    rules->return_register = (uint8_t)return_register;
    // libdw's default for the stack pointer only repeats that it is the CFA.
    for (int number = 0; number < REGISTER_COUNT; number++)
        if ((number != REGISTER_SP || rules->is_signal_frame) &&
            !add_register(rules, frame, number))
            return false;
    rules->keeps_frame_pointer = rules->frame_pointer_offset != 0;
#ifdef __x86_64__
    rules->keeps_frame_pointer &= rules->operations[0].index == REGISTER_FP;
#endif
    return true;
}

#ifdef __x86_64__
static bool add_push_of_plt(UNUSED Rules *rules, UNUSED Dwarf_CFI *table) {
    return true;
}
#else
// glibc's resolvers leave out of their CFA the two words that the PLT has pushed. They are known by
// a return address above the CFA, of which they tell from their second instruction on.
static bool add_push_of_plt(Rules *rules, Dwarf_CFI *table) {
    Dwarf_Frame *frame = NULL;
    Dwarf_Op room[3];
    Dwarf_Op *ops = NULL;
    size_t count = 0;
    if (dwarf_cfi_addrframe(table, rules->function_start + 4, &frame) == 0)
        dwarf_frame_register(frame, REGISTER_LR, room, &ops, &count);
    bool is_resolver = count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
                       ops[1].atom == DW_OP_plus_uconst && ops[1].number == 8;
    free(frame);
    Dwarf_Op above[] = {{.atom = DW_OP_call_frame_cfa},
                        {.atom = DW_OP_plus_uconst, .number = PLT_PUSHED_BYTES}};
    return !is_resolver || add_expression(rules, above, ARRAY_SIZE(above), false, REGISTER_SP);
}
#endif

// Whether the function's own entry says that it ends before the address.
static bool ends_before(const Cfi *cfi, const ElfFile *file, CfiRow row, uint64_t address) {
    struct {
        EntryHead head;
        uint32_t size;
    } entry;
    uint64_t offset = cfi->origin + (uint64_t)row.entry - cfi->entries_address;
    return elf_file_read(file, cfi->entries_at + offset, sizeof entry, &entry) == 0 &&
           address - (cfi->origin + (uint64_t)row.start) >= entry.size;
}

int cfi_rules_at(const Cfi *cfi, const ElfFile *file, uint64_t address, RulesDraft *draft) {
    CfiRow row = {0};
    CLEANUP(buffer_free) Buffer excerpt = {0};
    TRY(find_row(cfi, file, address, &row));
    TRY(make_excerpt(cfi, file, cfi->origin + (uint64_t)row.entry, &excerpt));
    if (ends_before(cfi, file, row, address))
        return -ENOENT;
    errno = 0;
    Elf *elf = elf_memory(excerpt.data, excerpt.length);
    Dwarf_CFI *table = elf ? dwarf_getcfi_elf(elf) : NULL;
    Dwarf_Frame *frame = NULL;
    draft->rules = (Rules){.function_start = cfi->origin + (uint64_t)row.start};
    int result = 0;
    // A damaged rule can have libdw ask for gigabytes, which says nothing of our memory.
    if (!table || dwarf_cfi_addrframe(table, address, &frame) != 0 ||
        !copy_rules(&draft->rules, frame) || !add_push_of_plt(&draft->rules, table))
        result = errno == ENOMEM && !budget_has_slack() ? -ENOMEM : -EBADMSG;
    free(frame);
    dwarf_cfi_end(table);
    elf_end(elf);
    return result;
}

static void add_sum(Rules *rules, uint8_t base, int64_t offset, int target) {
    add(rules, DW_OP_bregx, base, (uint64_t)offset);
    add(rules, 0, (uint64_t)target, 0);
}

void rules_from_layout(const FrameLayout *layout, RulesDraft *draft) {
    Rules *rules = &draft->rules;
    *rules = (Rules){.return_register = REGISTER_PC,
                     .is_signal_frame = layout->is_injected,
                     .keeps_frame_pointer = layout->keeps_frame_pointer,
                     .frame_pointer_offset = layout->frame_pointer_at};
    add_sum(rules, layout->base, layout->size, REGISTER_SP);
    if (layout->return_at)
        add(rules, SAVED_NEAR_CFA, REGISTER_PC, (uint64_t)layout->return_at);
    if (layout->frame_pointer_at)
        add(rules, SAVED_NEAR_CFA, REGISTER_FP, (uint64_t)layout->frame_pointer_at);
#ifndef __x86_64__
    if (!layout->return_at)
        add_sum(rules, REGISTER_LR, 0, REGISTER_PC);
    // Go's handler has pushed the link register. Go's frame records lie just below the stack
    // pointer, so the innermost one is not in the copy.
    enum { PUSHED_BYTES = 16 };
    int64_t pushed = layout->is_injected ? PUSHED_BYTES : 0;
    Dwarf_Op sum[] = {{.atom = DW_OP_call_frame_cfa},
                      {.atom = DW_OP_plus_uconst, .number = (uint64_t)pushed}};
    if (pushed) {
        add(rules, SAVED_NEAR_CFA, REGISTER_LR, 0);
        add_expression(rules, sum, ARRAY_SIZE(sum), false, REGISTER_SP);
    }
    sum[1].number -= sizeof(uint64_t);
    if (layout->is_go && layout->size > 0)
        add_expression(rules, sum, ARRAY_SIZE(sum), false, REGISTER_FP);
#endif
}

typedef struct {
    uint64_t values[8];
    size_t depth;
} Operands;

static bool push(Operands *operands, uint64_t value) {
    if (operands->depth == ARRAY_SIZE(operands->values))
        return false;
    operands->values[operands->depth++] = value;
    return true;
}

// Those that PLTs, OpenSSL and realigned stacks use.
static bool combine(uint8_t code, uint64_t *a, uint64_t b) {
    if (code == DW_OP_plus)
        *a += b;
    else if (code == DW_OP_minus)
        *a -= b;
    else if (code == DW_OP_mul)
        *a *= b;
    else if (code == DW_OP_and)
        *a &= b;
    else if (code == DW_OP_shl)
        *a <<= b % 64;
    else if (code == DW_OP_ge)
        *a = (int64_t)*a >= (int64_t)b;
    else if (code != DW_OP_drop)
        return false;
    return true;
}

static bool operate(const Operation *op, const Thread *thread, uint64_t cfa, Operands *operands) {
    if (op->code == DW_OP_call_frame_cfa)
        return push(operands, cfa);
    if (op->code == DW_OP_bregx)
        return push(operands, thread->registers[op->index] + (uint64_t)op->number);
    if (op->code == DW_OP_consts)
        return push(operands, (uint64_t)op->number);
    if (operands->depth == 0)
        return false;
    uint64_t *top = &operands->values[operands->depth - 1];
    if (op->code == DW_OP_plus_uconst)
        return combine(DW_OP_plus, top, (uint64_t)op->number);
    if (op->code == DW_OP_deref)
        return thread_read(thread, *top, top);
    return --operands->depth > 0 && combine(op->code, top - 1, *top);
}

// Leaves `op` at the end of the expression, whether it succeeds or not.
static bool evaluate(const Operation **op, const Thread *thread, uint64_t cfa, uint64_t *value) {
    Operands operands;
    operands.depth = 0;
    bool is_known = true;
    for (; (*op)->code; ++*op)
        is_known = is_known && operate(*op, thread, cfa, &operands);
    if (!is_known || operands.depth == 0)
        return false;
    *value = operands.values[operands.depth - 1];
    return true;
}

bool rules_have_set_frame(const Rules *rules, const Thread *thread) {
    const Operation *op = rules->operations;
    uint64_t cfa = 0;
    if (!rules->keeps_frame_pointer || thread->has_lost_sp)
        return rules->keeps_frame_pointer;
    return evaluate(&op, thread, 0, &cfa) &&
           thread->registers[REGISTER_FP] == cfa + (uint64_t)(int64_t)rules->frame_pointer_offset;
}

// Only on arm64 does a function go on after it has popped its return address, into the link
// register.
static bool has_popped_link(const Operation *op, const Thread *thread, uint64_t cfa) {
    return op->code == SAVED_NEAR_CFA && op->index != REGISTER_PC && !thread->has_lost_sp &&
           thread->registers[REGISTER_SP] == thread->stack_start &&
           cfa + (uint64_t)op->number < thread->stack_start;
}

bool rules_apply(const Rules *rules, Thread *thread) {
    const Operation *op = rules->operations;
    uint64_t cfa = 0;
    if (!evaluate(&op, thread, 0, &cfa) || (thread->has_lost_sp && !rules->keeps_frame_pointer))
        return false;
    if (thread->has_lost_sp)
        cfa = thread->registers[REGISTER_FP] - (uint64_t)(int64_t)rules->frame_pointer_offset;

    uint64_t caller[REGISTER_COUNT];
    memcpy(caller, thread->registers, sizeof caller);
    caller[REGISTER_SP] = cfa;
    // An epilogue has popped registers whose rules still point below the stack, so one that can't
    // be read stays as it is.
    while (++op < rules->operations + rules->count) {
        uint64_t value = 0;
        if (op->code == SAVED_NEAR_CFA ? thread_read(thread, cfa + (uint64_t)op->number, &value)
                                       : evaluate(&op, thread, cfa, &value))
            caller[op->index] = value;
        else if (op->index == rules->return_register && !has_popped_link(op, thread, cfa))
            return false;
    }
    caller[REGISTER_PC] = caller[rules->return_register];
    memcpy(thread->registers, caller, sizeof caller);
    thread->has_lost_sp = false;
    return true;
}
