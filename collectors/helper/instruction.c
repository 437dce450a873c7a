#include "collectors/helper/instruction.h"

#include <string.h>

#ifdef __x86_64__
// What follows each opcode: nothing (.), a ModRM byte (m), a number of 1 byte (b), of 2 (w), of 4
// (d), of 2 or 4 (z), of up to 8 (v) or of 8 (o), or ModRM and a number (B, Z; g for a test only).
// p is a prefix, and x ends the flow.
static const char one_byte[] = "mmmmbzxxmmmmbzxx"
                               "mmmmbzxxmmmmbzxx"
                               "mmmmbzpxmmmmbzpx"
                               "mmmmbzpxmmmmbzpx"
                               "xxxxxxxxxxxxxxxx"
                               "................"
                               "xxxmppppzZbB...."
                               "bbbbbbbbbbbbbbbb"
                               "BZxBmmmmmmmmmmmm"
                               "..........x....."
                               "oooo....bz......"
                               "bbbbbbbbvvvvvvvv"
                               "BBw.xxBZx.xxxbxx"
                               "mmmmxxx.mmmmmmmm"
                               "bbbbbbbbddxb...."
                               "pxppx.gg......mm";
static const char after_0f[] = "mmmmx.....xxxmxx"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmxxxxmmmmmmmm"
                               "......x.xxxxxxxx"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "BBBBmmm.mmmmmmmm"
                               "dddddddddddddddd"
                               "mmmmmmmmmmmmmmmm"
                               "...mBmxx...mBmmm"
                               "mmmmmmmmmxBmmmmm"
                               "mmBmBBBm........"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmx";

enum { RSP = 4, RBP = 5, NO_REGISTER = -1, MAX_PREFIXES = 14 };
enum { REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };

typedef struct {
    const uint8_t *next;
    bool is_16_bit;
    uint8_t rex;
    int map; // 0 for opcodes of one byte, 1 after 0f, 2 after 0f 38, 3 after 0f 3a
    uint8_t opcode;
    int reg;    // of ModRM; for some opcodes, its low bits say which operation it is
    int direct; // the other operand, if that is a register
    int base;   // or else its address, if that is a register and a displacement
    bool is_rip_relative;
    int32_t displacement;
    int32_t number;
} Parts;

static int32_t take_number(Parts *parts, size_t size) {
    int32_t number = 0;
    if (size == 1)
        number = *parts->next < 0x80 ? *parts->next : *parts->next - 0x100;
    else if (size == sizeof number)
        memcpy(&number, parts->next, size);
    parts->next += size;
    return number;
}

// Returns the letter for what follows.
static char take_opcode(Parts *parts) {
    for (int i = 0; i < MAX_PREFIXES && one_byte[*parts->next] == 'p'; i++)
        parts->is_16_bit |= *parts->next++ == 0x66;
    if (*parts->next >> 4 == 4)
        parts->rex = *parts->next++;
    const uint8_t *first = parts->next;
    if (first[0] == 0x0f) {
        parts->map = first[1] == 0x38 ? 2 : 1;
        parts->map = first[1] == 0x3a ? 3 : parts->map;
        parts->next += parts->map == 1 ? 1 : 2;
    } else if (first[0] == 0xc5) { // VEX, in two sizes
        parts->map = 1;
        parts->next += 2;
    } else if (first[0] == 0xc4 || first[0] == 0x62) { // or EVEX
        parts->map = first[1] & 7 ?: 2;
        parts->next += first[0] == 0xc4 ? 3 : 4;
    }
    parts->opcode = *parts->next++;
    if (parts->map >= 2)
        return parts->map == 3 ? 'B' : 'm';
    return (parts->map == 0 ? one_byte : after_0f)[parts->opcode];
}

static void take_modrm(Parts *parts) {
    uint8_t modrm = *parts->next++;
    int mode = modrm >> 6;
    int low = modrm & 7;
    int high = parts->rex & REX_B ? 8 : 0;
    parts->reg = (modrm >> 3 & 7) | (parts->rex & REX_R ? 8 : 0);
    if (mode == 3) {
        parts->direct = high | low;
        return;
    }
    bool has_index = false;
    parts->is_rip_relative = mode == 0 && low == RBP;
    if (low == RSP) {
        uint8_t sib = *parts->next++;
        has_index = (sib >> 3 & 7) != RSP || parts->rex & REX_X;
        low = sib & 7;
    }
    bool has_base = mode != 0 || low != RBP;
    if (mode == 1)
        parts->displacement = take_number(parts, 1);
    else if (mode == 2 || !has_base)
        parts->displacement = take_number(parts, 4);
    if (has_base && !has_index)
        parts->base = high | low;
}

static size_t number_size(const Parts *parts, char letter) {
    size_t usual = parts->is_16_bit && !(parts->rex & REX_W) ? 2 : 4;
    switch (letter) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'd':
        return 4;
    case 'z':
    case 'Z':
        return usual;
    case 'v':
        return parts->rex & REX_W ? 8 : usual;
    case 'o':
        return 8;
    case 'g':
        if ((parts->reg & 7) > 1)
            return 0;
        return parts->opcode == 0xf6 ? 1 : usual;
    default:
        return 0;
    }
}

static Flow flow_of(const Parts *parts) {
    uint8_t opcode = parts->opcode;
    int operation = parts->reg & 7;
    if (parts->map != 0)
        return parts->map == 1 && opcode >> 4 == 8 ? FLOW_BRANCH : FLOW_NEXT;
    if (opcode >> 4 == 7 || (opcode >= 0xe0 && opcode <= 0xe3))
        return FLOW_BRANCH;
    if (opcode == 0xe8 || (opcode == 0xff && operation == 2))
        return FLOW_CALL;
    if (opcode == 0xe9 || opcode == 0xeb)
        return FLOW_JUMP;
    if (opcode == 0xff && operation == 4)
        return parts->is_rip_relative ? FLOW_RETURN : FLOW_INDIRECT_JUMP;
    return opcode == 0xc2 || opcode == 0xc3 ? FLOW_RETURN : FLOW_NEXT;
}

// `to` becomes `from` and the offset.
static void note_move(Instruction *instruction, int to, int from, int32_t offset) {
    if (to == RBP && from == RSP) {
        instruction->sets_frame_pointer = true;
        instruction->frame_offset = offset;
    } else if (to == RSP) {
        instruction->sp_before = offset;
        if (from != RSP)
            instruction->sp = from == RBP ? SP_FROM_FP : SP_LOST;
    }
}

static void note_stack_effects(Instruction *instruction, const Parts *parts) {
    enum { ADD = 0, SUBTRACT = 5, COMPARE = 7, PUSH = 6, LEAVE = 0xc9 };
    uint8_t opcode = parts->opcode;
    int operation = parts->reg & 7;
    bool names_rbp = (opcode & 7) == RBP && !(parts->rex & REX_B);
    if (opcode >> 3 == 0x50 >> 3 || opcode == 0x68 || opcode == 0x6a || opcode == 0x9c ||
        (opcode == 0xff && operation == PUSH)) {
        instruction->sp_before = -8;
        instruction->frame_pointer.use = opcode == 0x55 && names_rbp ? SLOT_SAVED : SLOT_UNUSED;
    } else if (opcode >> 3 == 0x58 >> 3 || opcode == 0x8f || opcode == 0x9d || opcode == LEAVE) {
        instruction->sp = opcode == LEAVE ? SP_FROM_FP : SP_STAYS;
        if (opcode == LEAVE || (opcode == 0x5d && names_rbp))
            instruction->frame_pointer.use = SLOT_LOADED;
        instruction->sp_after = 8;
    } else if ((opcode == 0x81 || opcode == 0x83) && parts->direct == RSP) {
        if (operation == ADD)
            instruction->sp_before = parts->number;
        else if (operation == SUBTRACT && parts->number != INT32_MIN)
            instruction->sp_before = -parts->number;
        else if (operation != COMPARE)
            instruction->sp = SP_LOST;
    } else if (opcode == 0x89) {
        note_move(instruction, parts->direct, parts->reg, 0);
    } else if (opcode == 0x8b) {
        note_move(instruction, parts->reg, parts->direct, 0);
    } else if (opcode == 0x8d) {
        note_move(instruction, parts->reg, parts->base, parts->displacement);
    } else if (opcode < 0x38 && opcode % 2 == 1) { // arithmetic, in either direction
        note_move(instruction, opcode & 2 ? parts->reg : parts->direct, NO_REGISTER, 0);
    } else if (opcode == 0x87 && (parts->reg == RSP || parts->direct == RSP)) {
        instruction->sp = SP_LOST;
    }
}

Instruction instruction_decode(const uint8_t bytes[MAX_INSTRUCTION_BYTES]) {
    Parts parts = {.next = bytes, .reg = NO_REGISTER, .direct = NO_REGISTER, .base = NO_REGISTER};
    char letter = take_opcode(&parts);
    if (letter == 'x' || letter == 'p')
        return (Instruction){.length = 1, .flow = FLOW_STOP};
    if (strchr("mBZg", letter))
        take_modrm(&parts);
    parts.number = take_number(&parts, number_size(&parts, letter));
    Instruction instruction = {.length = (size_t)(parts.next - bytes), .flow = flow_of(&parts)};
    if (instruction.flow != FLOW_NEXT && (letter == 'b' || letter == 'd'))
        instruction.target = (int64_t)instruction.length + parts.number;
    if (parts.map == 0)
        note_stack_effects(&instruction, &parts);
    return instruction;
}

// Through a register, or an address that is near one.
bool instruction_was_indirect_call(const uint8_t before[8]) {
    return before[3] != 0xe8 && ((before[6] == 0xff && (before[7] & 0x38) == 0x10) ||
                                 (before[5] == 0xff && (before[6] & 0xf8) == 0x50));
}

// mov $__NR_rt_sigreturn, %rax; syscall
bool instruction_is_sigreturn(const uint8_t bytes[MAX_INSTRUCTION_BYTES]) {
    static const uint8_t code[] = {0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05};
    return memcmp(bytes, code, sizeof code) == 0;
}
#else
enum { FP = 29, LR = 30, SP = 31 };

static uint32_t bits(uint32_t word, int lowest, int count) {
    return word >> lowest & ((UINT32_C(1) << count) - 1);
}

static int32_t signed_bits(uint32_t word, int lowest, int count) {
    int32_t sign = 1 << (count - 1);
    return (int32_t)(bits(word, lowest, count) ^ (uint32_t)sign) - sign;
}

static void note_flow(Instruction *instruction, uint32_t word) {
    if (bits(word, 26, 5) == 0x05) { // b, bl
        instruction->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
        instruction->target = INT64_C(4) * signed_bits(word, 0, 26);
    } else if (word >> 24 == 0x54 || bits(word, 25, 6) == 0x1a) { // b.cond, cbz, cbnz
        instruction->flow = FLOW_BRANCH;
        instruction->target = INT64_C(4) * signed_bits(word, 5, 19);
    } else if (bits(word, 25, 6) == 0x1b) { // tbz, tbnz
        instruction->flow = FLOW_BRANCH;
        instruction->target = INT64_C(4) * signed_bits(word, 5, 14);
    } else if (word >> 25 == 0x6b) { // br, blr, ret
        static const Flow flows[] = {FLOW_INDIRECT_JUMP, FLOW_CALL, FLOW_RETURN, FLOW_STOP};
        instruction->flow = flows[bits(word, 21, 2)];
    } else if (word >> 16 == 0 || word >> 21 == 0x6a1) { // udf, brk
        instruction->flow = FLOW_STOP;
    }
}

static void note_slot(Instruction *instruction, uint32_t number, bool is_load, int32_t offset) {
    SlotAccess access = {.use = is_load ? SLOT_LOADED : SLOT_SAVED, .offset = offset};
    if (number == FP)
        instruction->frame_pointer = access;
    if (number == LR)
        instruction->link = access;
}

// Of a load or a store whose base is the stack pointer.
static void note_access(Instruction *instruction, uint32_t word) {
    enum { ADDS_AFTER = 1, ADDS_BEFORE = 3 };
    bool is_vector = bits(word, 26, 1);
    bool is_pair = bits(word, 27, 3) == 5;
    uint32_t mode = 0;
    int32_t offset = 0;
    if (is_pair) {
        mode = bits(word, 23, 2);
        offset = signed_bits(word, 15, 7) * (4 << (is_vector ? word >> 30 : word >> 31));
    } else if (bits(word, 24, 2) == 1) {
        offset = (int32_t)bits(word, 10, 12) * 8;
    } else if (bits(word, 21, 1) == 0) {
        mode = bits(word, 10, 2);
        offset = signed_bits(word, 12, 9);
    } else {
        return;
    }
    instruction->sp_before = mode == ADDS_BEFORE ? offset : 0;
    instruction->sp_after = mode == ADDS_AFTER ? offset : 0;
    if (mode == ADDS_BEFORE || mode == ADDS_AFTER)
        offset = 0;
    if (is_vector || word >> 30 != (is_pair ? 2 : 3))
        return;
    note_slot(instruction, bits(word, 0, 5), bits(word, 22, 1), offset);
    if (is_pair)
        note_slot(instruction, bits(word, 10, 5), bits(word, 22, 1), offset + 8);
}

Instruction instruction_decode(const uint8_t bytes[MAX_INSTRUCTION_BYTES]) {
    uint32_t word = 0;
    memcpy(&word, bytes, sizeof word);
    Instruction instruction = {.length = sizeof word};
    uint32_t to = bits(word, 0, 5);
    uint32_t from = bits(word, 5, 5);
    if ((word & 0xbf800000) == 0x91000000) { // add or sub of a number
        int32_t number = (int32_t)bits(word, 10, 12) << (bits(word, 22, 1) ? 12 : 0);
        number = bits(word, 30, 1) ? -number : number;
        instruction.sets_frame_pointer = to == FP && from == SP;
        instruction.frame_offset = number;
        instruction.sp_before = to == SP ? number : 0;
        if (to == SP && from != SP)
            instruction.sp = from == FP ? SP_FROM_FP : SP_LOST;
    } else if ((word & 0xbfe00000) == 0x8b200000 || (word & 0xff800000) == 0x92000000) {
        instruction.sp = to == SP ? SP_LOST : SP_STAYS; // add or sub of a register; and
    } else if (from == SP && (bits(word, 27, 3) == 5 || bits(word, 27, 3) == 7) &&
               bits(word, 25, 1) == 0) {
        note_access(&instruction, word);
    } else {
        note_flow(&instruction, word);
    }
    return instruction;
}

bool instruction_was_indirect_call(const uint8_t before[8]) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES] = {0};
    memcpy(bytes, before + 4, 4);
    Instruction instruction = instruction_decode(bytes);
    return instruction.flow == FLOW_CALL && instruction.target == 0;
}

// mov x8, #__NR_rt_sigreturn; svc #0
bool instruction_is_sigreturn(const uint8_t bytes[MAX_INSTRUCTION_BYTES]) {
    static const uint32_t code[] = {0xd2801168, 0xd4000001};
    return memcmp(bytes, code, sizeof code) == 0;
}
#endif
