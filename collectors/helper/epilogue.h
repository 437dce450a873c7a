// Finds the frame of code that has no CFI, as all of musl. It reads on from the instruction in hand
// to where the function returns, and adds up what happens to the stack on the way.
#pragma once

#include "collectors/helper/cfi.h"
#include "collectors/helper/instruction.h"

// The code of one segment. Places in it are offsets into the file.
typedef struct {
    const ElfFile *file;
    uint64_t start;
    uint64_t end;
    int error; // of a read that has failed; the code then seems to end
    uint64_t window_at;
    size_t window_size;
    uint8_t window[1024 + MAX_INSTRUCTION_BYTES];
} CodeReader;

// False if no return can be found. Unless it `is_interrupted`, a call has just returned there.
bool epilogue_find_layout(CodeReader *code, uint64_t offset, bool is_interrupted,
                          FrameLayout *layout);

// Whether the function that starts there has made a frame record by the time it reaches `offset`.
bool code_has_set_frame(CodeReader *code, uint64_t start, uint64_t offset);

bool code_is_sigreturn(CodeReader *code, uint64_t offset);

// Whether this return address lies in the likes of exit(main()).
bool code_passes_result_on(CodeReader *code, uint64_t offset);

// The next call, jump or return, which is still in the same function. For a direct call it also
// gives the target, and otherwise 0.
uint64_t code_end_of_run(CodeReader *code, uint64_t offset, uint64_t *called);
