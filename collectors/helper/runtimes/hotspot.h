// What the parts of the module for HotSpot share. hotspot_metadata.c finds the JVM's structures and
// reads methods' names, hotspot_code.c and hotspot_instructions.c tell what an address in the code
// cache is, and hotspot.c walks the frames.
#pragma once

#include "collectors/helper/runtimes/module.h"

// The fields of the JVM's structures that are read. Where they lie differs from build to build.
typedef enum {
    VM_MAJOR_VERSION,
    VM_CODE_HEAPS,
    VM_CALL_STUB_RETURN,
    VM_LIST_LENGTH,
    VM_LIST_ITEMS,
    VM_HEAP_MEMORY,
    VM_HEAP_SEGMENT_MAP,
    VM_HEAP_SEGMENT_BITS,
    VM_SPACE_START,
    VM_SPACE_END,
    VM_BLOCK_IS_USED,
    VM_BLOB_NAME,
    VM_BLOB_SIZE,
    VM_BLOB_FRAME_WORDS,
    VM_BLOB_FRAME_COMPLETE,
    VM_BLOB_CODE,
    VM_BLOB_DATA,
    VM_BLOB_MUTABLE_DATA,
    VM_BLOB_RELOCATION_SIZE,
    VM_NMETHOD_METHOD,
    VM_NMETHOD_COMPILE_ID,
    VM_NMETHOD_ENTRY,
    VM_NMETHOD_DEOPT_HANDLER,
    VM_NMETHOD_DEOPT_MH_HANDLER,
    VM_NMETHOD_ORIGINAL_PC,
    VM_NMETHOD_IMMUTABLE_DATA,
    VM_NMETHOD_METADATA,
    VM_NMETHOD_SCOPES,
    VM_NMETHOD_PCS,
    VM_NMETHOD_DEPENDENCIES,
    VM_PC_OFFSET,
    VM_PC_SCOPE,
    VM_METHOD_CONST,
    VM_CONST_POOL,
    VM_CONST_NAME_INDEX,
    VM_POOL_TAGS,
    VM_POOL_LENGTH,
    VM_POOL_CACHE,
    VM_POOL_CLASS,
    VM_CLASS_NAME,
    VM_SYMBOL_LENGTH,
    VM_SYMBOL_TEXT,
    VM_FIELDS
} VmField;

enum { MAX_CODE_HEAPS = 4 };

typedef struct {
    uint64_t start;
    uint64_t end;
    uint64_t segment_map;
    unsigned segment_bits;
} CodeHeap;

typedef struct {
    uint64_t version;
    struct {
        uint64_t offset; // the address, if it is static
        uint8_t size;    // 0 unless it is a number or a pointer
        bool is_present;
    } fields[VM_FIELDS];
    uint64_t block_size; // these are of structures
    uint64_t pc_size;
    uint64_t pool_size;
    CodeHeap heaps[MAX_CODE_HEAPS];
    uint64_t call_stub_return; // where Java returns to native code
} Hotspot;

RuntimeProblem hotspot_open(RuntimeProcess *process);

// Without its sign; 0 if it can't be read. A static field's object is 0.
uint64_t hotspot_field(RuntimeProcess *process, uint64_t object, VmField field);

// Cut to fit. Empty if it can't be read.
void hotspot_text(RuntimeProcess *process, uint64_t address, char *text, size_t size);

// Both give NULL if no such method is there. An interpreted frame also has its class's cache of
// constants, which has to fit.
const Frame *hotspot_compiled_method(RuntimeProcess *process, uint64_t method, uint64_t compile_id);
const Frame *hotspot_interpreted_method(RuntimeProcess *process, uint64_t method,
                                        uint64_t pool_cache, uint64_t sample_ns);

typedef enum { SITE_INTERPRETER, SITE_COMPILED, SITE_STUB } SiteKind;

enum { MAX_INLINED = 64 };

// What is known of one address in the code cache.
typedef struct {
    SiteKind kind;
    uint32_t frame_bytes; // up to the caller's SP; 0 for a stub that doesn't tell
    bool has_saved_fp;    // just below the return address; or else it is still in its register
    bool returns_by_link; // on arm64: the return address is in its register too
    bool has_record;      // a stub's frame pointer is its own
    bool is_call;         // another method can return here

    // A frame that is to be deoptimized returns to a handler, and keeps its own pc this far from
    // SP.
    bool is_deopt_handler;
    uint32_t original_pc_at;

    uint64_t blob;
    uint64_t identity; // of the blob: the compile id, or for others the address of the name
    uint64_t checked_ns;
    size_t method_count;
    uint64_t methods[MAX_INLINED]; // the outermost first, and then those that it has inlined
} CodeSite;

const CodeHeap *hotspot_heap_at(const RuntimeProcess *process, uint64_t pc); // or NULL

// False if no code is there, or none that is still in use.
bool hotspot_site_at(RuntimeProcess *process, uint64_t pc, bool is_interrupted, uint64_t sample_ns,
                     CodeSite *site);

// For a method that was interrupted. These correct a site that has the size of the whole frame.
void hotspot_size_frame_in_prologue(RuntimeProcess *process, uint64_t entry, uint64_t pc,
                                    CodeSite *site);
void hotspot_size_frame_in_epilogue(RuntimeProcess *process, uint64_t pc, CodeSite *site);

bool hotspot_is_poll(RuntimeProcess *process, uint64_t pc); // for a safepoint
