// Reads the machine code of HotSpot's compilers, for what no table tells: how much of a frame is
// there in a prologue or an epilogue, and whether an instruction polls for a safepoint.
#include "collectors/helper/runtimes/hotspot.h"

enum { WORD = sizeof(uint64_t) };

#ifdef __x86_64__
// test [reg], eax
bool hotspot_is_poll(RuntimeProcess *process, uint64_t pc) {
    uint8_t code[3] = {0};
    memory_read(&process->memory, pc, code, sizeof code);
    const uint8_t *opcode = code + (code[0] == 0x41);
    return opcode[0] == 0x85 && (opcode[1] & 0x38) == 0;
}

#define STARTS_WITH(code, bytes) (memcmp(code, bytes, sizeof(bytes) - 1) == 0)

// The return address is on top until `push rbp`, and the frame is whole after `sub rsp`. Without
// the push, a `mov` saves rbp after that.
void hotspot_size_frame_in_prologue(RuntimeProcess *process, uint64_t entry, uint64_t pc,
                                    CodeSite *site) {
    uint8_t code[128] = {0};
    size_t length = pc > entry ? MIN(pc - entry, sizeof code - 4) : 0;
    memory_read(&process->memory, entry, code, length + 4);
    if (memmem(code, length, "\x48\x83\xec", 3) || memmem(code, length, "\x48\x81\xec", 3)) {
        site->has_saved_fp = !STARTS_WITH(code + length, "\x48\x89\x6c\x24") &&
                             !STARTS_WITH(code + length, "\x48\x89\xac\x24");
        return;
    }
    site->has_saved_fp = (length >= 1 && code[length - 1] == 0x55) ||
                         (length >= 4 && STARTS_WITH(code + length - 4, "\x55\x48\x8b\xec"));
    site->frame_bytes = site->has_saved_fp ? 2 * WORD : WORD;
}

// It is `add rsp`, `pop rbp`, a poll for a safepoint, and `ret`.
void hotspot_size_frame_in_epilogue(RuntimeProcess *process, uint64_t pc, CodeSite *site) {
    uint8_t code[12] = {0};
    memory_read(&process->memory, pc, code, sizeof code);
    bool compares_sp = STARTS_WITH(code, "\x49\x3b\x67") || STARTS_WITH(code, "\x49\x3b\xa7");
    bool jumps_if_above = STARTS_WITH(code, "\x0f\x87") && code[6] == 0xc3;
    bool reads_poll_page =
        STARTS_WITH(code, "\x41\x85\x02\xc3") ||
        (STARTS_WITH(code, "\x4d\x8b\x97") && STARTS_WITH(code + 7, "\x41\x85\x02\xc3"));
    if (code[0] == 0x5d) {
        site->frame_bytes = 2 * WORD;
    } else if (code[0] == 0xc3 || compares_sp || jumps_if_above || reads_poll_page) {
        site->frame_bytes = WORD;
        site->has_saved_fp = false;
    }
}
#else
static const uint32_t PUSH_RECORD = 0xa9bf7bfd;  // stp x29, x30, [sp, #-16]!
static const uint32_t POP_RECORD = 0xa8c17bfd;   // ldp x29, x30, [sp], #16
static const uint32_t STORE_RECORD = 0xa9007bfd; // stp x29, x30, [sp, #OFFSET]
static const uint32_t LOAD_RECORD = 0xa9407bfd;  // ldp x29, x30, [sp, #OFFSET]
static const uint32_t RECORD_OFFSET = 0x003f8000;
static const uint32_t LOWER_SP = 0xd10003ff; // sub sp, sp, #AMOUNT
static const uint32_t RAISE_SP = 0x910003ff; // add sp, sp, #AMOUNT
static const uint32_t SP_AMOUNT = 0x003ffc00;

// sub sp, sp, REGISTER
static bool lowers_sp_by_register(uint32_t instruction) {
    return (instruction & 0xffe0ffff) == 0xcb2063ff;
}

// b, br or ret
static bool never_falls_through(uint32_t instruction) {
    return instruction >> 26 == 0x05 || (instruction & 0xffbffc1f) == 0xd61f0000;
}

// ldr wzr, [reg]
bool hotspot_is_poll(RuntimeProcess *process, uint64_t pc) {
    uint32_t code = 0;
    memory_read(&process->memory, pc, &code, sizeof code);
    return (code & 0xfffffc1f) == 0xb940001f;
}

// A small frame is made first, and then gets its record. A large one starts with the record.
void hotspot_size_frame_in_prologue(RuntimeProcess *process, uint64_t entry, uint64_t pc,
                                    CodeSite *site) {
    uint32_t code[32] = {0};
    size_t count = pc > entry ? MIN((pc - entry) / sizeof *code, ARRAY_SIZE(code)) : 0;
    memory_read(&process->memory, entry, code, count * sizeof *code);
    uint32_t made = 0;
    site->has_saved_fp = false;
    for (size_t i = 0; i < count; i++) {
        if (code[i] == PUSH_RECORD)
            made += 2 * WORD;
        else if ((code[i] & ~SP_AMOUNT) == LOWER_SP || lowers_sp_by_register(code[i]))
            made = site->frame_bytes;
        site->has_saved_fp |= code[i] == PUSH_RECORD || (code[i] & ~RECORD_OFFSET) == STORE_RECORD;
    }
    site->frame_bytes = made;
    site->returns_by_link = !site->has_saved_fp;
}

// It undoes the prologue, polls for a safepoint, and returns.
void hotspot_size_frame_in_epilogue(RuntimeProcess *process, uint64_t pc, CodeSite *site) {
    enum { LOOK_BACK = 7 };
    uint32_t code[LOOK_BACK + 1] = {0};
    memory_read(&process->memory, pc - LOOK_BACK * sizeof *code, code, sizeof code);
    if (code[LOOK_BACK] == POP_RECORD)
        site->frame_bytes = 2 * WORD;
    for (size_t i = LOOK_BACK - 1; i > 0 && !never_falls_through(code[i]); i--) {
        if (code[i] == POP_RECORD ||
            ((code[i] & ~SP_AMOUNT) == RAISE_SP && (code[i - 1] & ~RECORD_OFFSET) == LOAD_RECORD)) {
            site->frame_bytes = 0;
            site->has_saved_fp = false;
            site->returns_by_link = true;
        }
    }
}
#endif
