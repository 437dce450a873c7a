// Decodes a machine instruction just far enough to follow the flow of control, the stack pointer,
// and what is saved for the caller.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_INSTRUCTION_BYTES = 32 }; // that the decoder may look at

typedef enum {
    FLOW_NEXT,
    FLOW_CALL,
    FLOW_BRANCH, // to the target or to the next
    FLOW_JUMP,
    FLOW_INDIRECT_JUMP,
    FLOW_RETURN, // also a jump through the GOT, which is a tail call
    FLOW_STOP,   // a trap, or what can't be decoded
} Flow;

typedef enum { SP_STAYS, SP_FROM_FP, SP_LOST } SpChange;
typedef enum { SLOT_UNUSED, SLOT_SAVED, SLOT_LOADED } SlotUse;

typedef struct {
    SlotUse use;
    int32_t offset; // from the stack pointer
} SlotAccess;

// Its effects, in the order in which they take place.
typedef struct {
    size_t length;
    SpChange sp;
    int32_t sp_before; // added to the stack pointer
    SlotAccess frame_pointer;
    SlotAccess link;
    bool sets_frame_pointer; // to the stack pointer and this:
    int32_t frame_offset;
    int32_t sp_after;
    Flow flow;
    int64_t target; // from this instruction; 0 for an indirect call
} Instruction;

Instruction instruction_decode(const uint8_t bytes[MAX_INSTRUCTION_BYTES]);

// Whether these bytes, which come just before a return address, end with an indirect call.
bool instruction_was_indirect_call(const uint8_t before[8]);

// Whether they start with the two that return from a signal handler.
bool instruction_is_sigreturn(const uint8_t bytes[MAX_INSTRUCTION_BYTES]);
