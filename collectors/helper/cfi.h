// Call frame information: a file's .eh_frame, which says for each instruction where the caller's
// registers are. libdw reads it; what it finds for an address is copied into Rules, which are kept
// and applied to each stack.
#pragma once

#include "collectors/helper/elf_file.h"
#include "collectors/helper/protocol.h"

// Registers go by their DWARF numbers.
#ifdef __x86_64__
enum { REGISTER_FP = 6, REGISTER_SP = 7, REGISTER_PC = 16 };
#else
enum { REGISTER_FP = 29, REGISTER_LR = 30, REGISTER_SP = 31, REGISTER_PC = 32 };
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

typedef struct {
    Elf *elf;
    struct Dwarf_CFI_s *table; // NULL without one
    uint64_t section_address;
    int32_t *starts; // of the functions, from the section's address; sorted
    size_t start_count;
} Cfi;

// Takes over the file's Elf, and reads all that it will need, so that the file can be closed.
// -ENOENT without CFI. Call cfi_close either way.
int cfi_open(Cfi *cfi, ElfFile *file);
void cfi_close(Cfi *cfi);

typedef struct {
    uint8_t code;  // DW_OP_*, or 0 at the end of an expression
    uint8_t index; // of the register that it reads, or at the end of the one that it gives
    int64_t number;
} Operation;

enum { MAX_OPERATIONS = 192 };

typedef struct {
    uint64_t function_start; // or the address itself, where that isn't known
    uint8_t return_register;
    bool is_outermost;
    bool is_signal_frame;
    bool keeps_frame_pointer;
    int32_t frame_pointer_offset; // from the CFA, where the caller's is saved
    uint32_t count;
    Operation operations[]; // the expression of the CFA, then those of the saved registers
} Rules;

// For free(). NULL if the address has none, or they make no sense.
Rules *cfi_rules_at(const Cfi *cfi, uint64_t address);

// Turns the thread into its caller. False, with the thread unchanged, if that lies beyond the copy.
bool rules_apply(const Rules *rules, Thread *thread);
