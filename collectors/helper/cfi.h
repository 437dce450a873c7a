// Call frame information: a file's .eh_frame, which says for each instruction where the caller's
// registers are. The table stays in the file. libdw reads the one entry that an address needs; what
// it finds is copied into Rules, which are kept and applied to each stack.
#pragma once

#include "collectors/helper/elf_file.h"
#include "collectors/helper/protocol.h"

// Registers go by their DWARF numbers.
#ifdef __x86_64__
enum { REGISTER_FP = 6, REGISTER_SP = 7, REGISTER_PC = 16 };
#else
enum { REGISTER_FP = 29, REGISTER_LR = 30, REGISTER_SP = 31, REGISTER_PC = 32 };
enum { PLT_PUSHED_BYTES = 16 }; // on its way to the loader, for a function that isn't bound yet
#endif

// On arm64 a return address may be signed in its upper bits.
#ifdef __x86_64__
#define ADDRESS_MASK UINT64_MAX
#else
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)
#endif

// A thread as it was in one frame, and the copy of its stack.
typedef struct {
    uint64_t registers[REGISTER_COUNT];
    const uint64_t *stack;
    uint64_t stack_start;
    uint64_t stack_size;
    bool has_lost_sp; // on arm64, a step by frame pointer doesn't tell it
} Thread;

// False outside the copy.
bool thread_read(const Thread *thread, uint64_t address, uint64_t *value);

// Where a function starts and where its entry is, both from Cfi.origin.
typedef struct {
    int32_t start;
    int32_t entry;
} CfiRow;

typedef struct {
    uint64_t entries_at; // in the file
    uint64_t entries_size;
    uint64_t entries_address;
    uint64_t origin;
    uint64_t rows_at; // those of .eh_frame_hdr, by their start
    CfiRow *rows;     // our own, where the linker has made none
    size_t count;     // 0 without CFI
} Cfi;

// -ENOENT without CFI. Call cfi_close either way.
int cfi_open(Cfi *cfi, const ElfFile *file);
void cfi_close(Cfi *cfi);

typedef struct {
    uint8_t code;  // DW_OP_*, or 0 at the end of an expression
    uint8_t index; // of the register that it reads, or at the end of the one that it gives
    int64_t number;
} Operation;

enum { MAX_OPERATIONS = 192 };

typedef struct {
    uint64_t function_start; // 0 unless they come from CFI
    uint8_t return_register;
    bool is_outermost;
    bool is_signal_frame;
    bool keeps_frame_pointer;
    int32_t frame_pointer_offset; // from the CFA, where the caller's is saved
    uint32_t count;
    Operation operations[]; // the expression of the CFA, then those of the saved registers
} Rules;

typedef union {
    Rules rules;
    char room[sizeof(Rules) + MAX_OPERATIONS * sizeof(Operation)];
} RulesDraft;

static inline size_t rules_size(const Rules *rules) {
    return sizeof *rules + rules->count * sizeof(Operation);
}

// -ENOENT if the address has none, and -EBADMSG if they make no sense.
int cfi_rules_at(const Cfi *cfi, const ElfFile *file, uint64_t address, RulesDraft *draft);

// A frame as something other than CFI describes it.
typedef struct {
    uint8_t base;             // REGISTER_SP or REGISTER_FP
    int32_t size;             // from that to the CFA
    int32_t return_at;        // from the CFA; 0 if it is in the link register
    int32_t frame_pointer_at; // likewise for the caller's; 0 if it is in its register
    bool keeps_frame_pointer;
    bool is_go;
    bool is_injected; // a signal handler has made it look as if it was called
} FrameLayout;

void rules_from_layout(const FrameLayout *layout, RulesDraft *draft);

// Whether the frame pointer points at this frame's own record, and not still at a caller's.
bool rules_have_set_frame(const Rules *rules, const Thread *thread);

// Turns the thread into its caller. False, with the thread unchanged, if that lies beyond the copy.
bool rules_apply(const Rules *rules, Thread *thread);
