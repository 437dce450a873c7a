#include "collectors/helper/cfi.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>

#include "base/error.h"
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

static int compare_starts(const void *a, const void *b) {
    return (*(const int32_t *)a > *(const int32_t *)b) -
           (*(const int32_t *)a < *(const int32_t *)b);
}

// All common compilers write a function's start as 4 bytes, relative to where they stand.
static bool has_usual_encoding(const Dwarf_CIE *cie) {
    const char *letter = strchr(cie->augmentation, 'R');
    return letter && !strpbrk(letter, "PL") && cie->augmentation_data_size > 0 &&
           cie->augmentation_data[cie->augmentation_data_size - 1] ==
               (DW_EH_PE_pcrel | DW_EH_PE_sdata4);
}

// libdw doesn't tell where a function starts, and that is all the name that a stripped one has.
static int index_functions(Cfi *cfi, const ElfFile *file, Elf_Data *data) {
    CLEANUP(buffer_free) Buffer starts = {0};
    bool is_usual = true;
    Dwarf_CFI_Entry entry;
    for (Dwarf_Off offset = 0, next = 0;; offset = next) {
        int result = dwarf_next_cfi(file->header.e_ident, data, true, offset, &next, &entry);
        if (result < 0)
            return -EBADMSG;
        if (result > 0)
            break;
        uint32_t start = 0;
        if (dwarf_cfi_cie_p(&entry)) {
            is_usual &= has_usual_encoding(&entry.cie);
        } else if (entry.fde.end - entry.fde.start >= (ptrdiff_t)sizeof start) {
            memcpy(&start, entry.fde.start, sizeof start);
            start += (uint32_t)(entry.fde.start - (const uint8_t *)data->d_buf);
            buffer_add(&starts, &start, sizeof start);
        }
    }
    if (!is_usual || starts.length == 0)
        return 0;
    cfi->starts = (int32_t *)starts.data;
    cfi->start_count = starts.length / sizeof *cfi->starts;
    starts = (Buffer){0};
    qsort(cfi->starts, cfi->start_count, sizeof *cfi->starts, compare_starts);
    return 0;
}

static int read_table(Cfi *cfi, const ElfFile *file) {
    GElf_Shdr header;
    Elf_Scn *section = elf_file_find(file, ".eh_frame", &header);
    if (!section && elf_nextscn(file->elf, NULL))
        return -ENOENT;
    if (section && header.sh_size > file->size)
        return -EBADMSG;
    // Without sections, libdw goes by the segments, and reads the whole file.
    if (!budget_make_room(section ? header.sh_size + header.sh_size / 2 : file->size))
        return -ENOMEM;
    if (section) {
        Elf_Data *data = elf_rawdata(section, NULL);
        if (!data || !data->d_buf)
            return -EBADMSG;
        cfi->section_address = header.sh_addr;
        TRY(index_functions(cfi, file, data));
    }
    cfi->table = dwarf_getcfi_elf(file->elf);
    return cfi->table ? 0 : -EBADMSG;
}

int cfi_open(Cfi *cfi, ElfFile *file) {
    *cfi = (Cfi){0};
    TRY(read_table(cfi, file));
    SWAP(cfi->elf, file->elf);
    elf_cntl(cfi->elf, ELF_C_FDDONE);
    return 0;
}

void cfi_close(Cfi *cfi) {
    dwarf_cfi_end(cfi->table);
    elf_end(cfi->elf);
    free(cfi->starts);
    *cfi = (Cfi){0};
}

static uint64_t function_start(const Cfi *cfi, uint64_t address) {
    size_t low = 0;
    for (size_t high = cfi->start_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (cfi->starts[middle] <= (int64_t)(address - cfi->section_address))
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? cfi->section_address + (uint64_t)(int64_t)cfi->starts[low - 1] : address;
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
#ifndef __x86_64__
    // glibc's _dl_runtime_resolve leaves out of its CFA the return address that the PLT has pushed.
    if (number == REGISTER_LR && ops[1].number == 8) {
        Dwarf_Op above[] = {ops[0], {.atom = DW_OP_plus_uconst, .number = 16}};
        if (!add_expression(rules, above, ARRAY_SIZE(above), false, REGISTER_SP))
            return false;
    }
#endif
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

Rules *cfi_rules_at(const Cfi *cfi, uint64_t address) {
    Dwarf_Frame *frame = NULL;
    if (!cfi->table || dwarf_cfi_addrframe(cfi->table, address, &frame) != 0)
        return NULL;
    union {
        Rules rules;
        char room[sizeof(Rules) + MAX_OPERATIONS * sizeof(Operation)];
    } space;
    Rules *draft = memset(&space, 0, sizeof(Rules));
    Rules *rules = NULL;
    if (copy_rules(draft, frame)) {
        draft->function_start = function_start(cfi, address);
        size_t size = sizeof *draft + draft->count * sizeof(Operation);
        if ((rules = malloc(size)))
            memcpy(rules, draft, size);
    }
    free(frame);
    return rules;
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
        else if (op->index == rules->return_register)
            return false;
    }
    caller[REGISTER_PC] = caller[rules->return_register];
    memcpy(thread->registers, caller, sizeof caller);
    thread->has_lost_sp = false;
    return true;
}
