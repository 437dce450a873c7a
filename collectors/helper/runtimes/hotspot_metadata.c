// Finds HotSpot's structures, through the tables that libjvm exports for debuggers, and reads
// methods' names from them.
#include <stdio.h>

#include "base/clock.h"
#include "base/table.h"
#include "base/text.h"
#include "collectors/helper/runtimes/hotspot.h"

enum { MAX_TABLE_ENTRIES = 4096, MAX_IDENTIFIER = 48 };

// Those that have been tested. The tables don't tell what a field means, and that changes.
static const uint8_t known_versions[] = {11, 17, 20, 21, 22, 23, 24, 25};

// A field that has been renamed has a row for each name.
static const struct {
    VmField field;
    const char *type;
    const char *name;
} field_names[] = {
    {VM_MAJOR_VERSION, "Abstract_VM_Version", "_vm_major_version"},
    {VM_CODE_HEAPS, "CodeCache", "_heaps"},
    {VM_CALL_STUB_RETURN, "StubRoutines", "_call_stub_return_address"},
    {VM_LIST_LENGTH, "GenericGrowableArray", "_len"},
    {VM_LIST_LENGTH, "GrowableArrayBase", "_len"},
    {VM_LIST_ITEMS, "GrowableArray<int>", "_data"},
    {VM_HEAP_MEMORY, "CodeHeap", "_memory"},
    {VM_HEAP_SEGMENT_MAP, "CodeHeap", "_segmap"},
    {VM_HEAP_SEGMENT_BITS, "CodeHeap", "_log2_segment_size"},
    {VM_SPACE_START, "VirtualSpace", "_low_boundary"},
    {VM_SPACE_END, "VirtualSpace", "_high_boundary"},
    {VM_BLOCK_IS_USED, "HeapBlock::Header", "_used"},
    {VM_BLOB_NAME, "CodeBlob", "_name"},
    {VM_BLOB_SIZE, "CodeBlob", "_size"},
    {VM_BLOB_FRAME_WORDS, "CodeBlob", "_frame_size"},
    {VM_BLOB_FRAME_COMPLETE, "CodeBlob", "_frame_complete_offset"},
    {VM_BLOB_CODE, "CodeBlob", "_code_begin"},
    {VM_BLOB_CODE, "CodeBlob", "_code_offset"},
    {VM_BLOB_DATA, "CodeBlob", "_data_offset"},
    {VM_BLOB_MUTABLE_DATA, "CodeBlob", "_mutable_data"},
    {VM_BLOB_RELOCATION_SIZE, "CodeBlob", "_relocation_size"},
    {VM_NMETHOD_METHOD, "CompiledMethod", "_method"},
    {VM_NMETHOD_METHOD, "nmethod", "_method"},
    {VM_NMETHOD_COMPILE_ID, "nmethod", "_compile_id"},
    {VM_NMETHOD_ENTRY, "nmethod", "_verified_entry_point"},
    {VM_NMETHOD_ENTRY, "nmethod", "_verified_entry_offset"},
    {VM_NMETHOD_DEOPT_HANDLER, "CompiledMethod", "_deopt_handler_begin"},
    {VM_NMETHOD_DEOPT_HANDLER, "nmethod", "_deopt_handler_offset"},
    {VM_NMETHOD_DEOPT_MH_HANDLER, "CompiledMethod", "_deopt_mh_handler_begin"},
    {VM_NMETHOD_DEOPT_MH_HANDLER, "nmethod", "_deopt_mh_handler_offset"},
    {VM_NMETHOD_ORIGINAL_PC, "nmethod", "_orig_pc_offset"},
    {VM_NMETHOD_IMMUTABLE_DATA, "nmethod", "_immutable_data"},
    {VM_NMETHOD_METADATA, "nmethod", "_metadata_offset"},
    {VM_NMETHOD_SCOPES, "CompiledMethod", "_scopes_data_begin"},
    {VM_NMETHOD_SCOPES, "nmethod", "_scopes_data_offset"},
    {VM_NMETHOD_PCS, "nmethod", "_scopes_pcs_offset"},
    {VM_NMETHOD_DEPENDENCIES, "nmethod", "_dependencies_offset"},
    {VM_PC_OFFSET, "PcDesc", "_pc_offset"},
    {VM_PC_SCOPE, "PcDesc", "_scope_decode_offset"},
    {VM_METHOD_CONST, "Method", "_constMethod"},
    {VM_CONST_POOL, "ConstMethod", "_constants"},
    {VM_CONST_NAME_INDEX, "ConstMethod", "_name_index"},
    {VM_POOL_TAGS, "ConstantPool", "_tags"},
    {VM_POOL_LENGTH, "ConstantPool", "_length"},
    {VM_POOL_CACHE, "ConstantPool", "_cache"},
    {VM_POOL_CLASS, "ConstantPool", "_pool_holder"},
    {VM_CLASS_NAME, "Klass", "_name"},
    {VM_SYMBOL_LENGTH, "Symbol", "_length"},
    {VM_SYMBOL_TEXT, "Symbol", "_body"},
};

static bool is_needed(VmField field, uint64_t version) {
    switch (field) {
    case VM_NMETHOD_DEPENDENCIES:
        return version < 23;
    case VM_NMETHOD_IMMUTABLE_DATA:
        return version >= 23;
    case VM_NMETHOD_METADATA:
        return version < 25;
    case VM_BLOB_MUTABLE_DATA:
    case VM_BLOB_RELOCATION_SIZE:
        return version >= 25;
    default:
        return true;
    }
}

uint64_t hotspot_field(RuntimeProcess *process, uint64_t object, VmField field) {
    const Hotspot *vm = process->state;
    uint64_t value = 0;
    uint64_t address = object + vm->fields[field].offset;
    return memory_read(&process->memory, address, &value, vm->fields[field].size) ? value : 0;
}

void hotspot_text(RuntimeProcess *process, uint64_t address, char *text, size_t size) {
    if (!address || !memory_read(&process->memory, address, text, size - 1))
        text[0] = '\0';
    text[size - 1] = '\0';
}

static uint8_t size_of_type(const char *type) {
    if (text_ends_with(type, "*") || text_equal(type, "address"))
        return 8;
    if (text_equal(type, "int"))
        return 4;
    if (text_has_word("u2 int16_t uint16_t", type) || text_equal(type, "unsigned short"))
        return 2;
    return text_equal(type, "bool");
}

// The value of an exported variable, or 0.
static uint64_t exported(RuntimeProcess *process, const char *name) {
    uint64_t address = loaded_file_symbol(&process->file, &process->memory, name, NULL);
    return address ? memory_word(&process->memory, address) : 0;
}

static void read_fields(RuntimeProcess *process) {
    Hotspot *vm = process->state;
    struct {
        uint64_t type, name, field_type;
        uint32_t is_static;
        uint64_t offset, address;
    } entry;
    uint64_t table = exported(process, "gHotSpotVMStructs");
    if (exported(process, "gHotSpotVMStructEntryArrayStride") != sizeof entry)
        return;
    for (size_t i = 0; i < MAX_TABLE_ENTRIES; i++) {
        if (!memory_read(&process->memory, table + i * sizeof entry, &entry, sizeof entry) ||
            !entry.type)
            return;
        char type[MAX_IDENTIFIER];
        char text[MAX_IDENTIFIER];
        hotspot_text(process, entry.type, type, sizeof type);
        for (size_t j = 0; j < ARRAY_SIZE(field_names); j++) {
            if (!text_equal(type, field_names[j].type))
                continue;
            hotspot_text(process, entry.name, text, sizeof text);
            if (!text_equal(text, field_names[j].name))
                continue;
            hotspot_text(process, entry.field_type, text, sizeof text);
            VmField field = field_names[j].field;
            vm->fields[field].offset = entry.is_static ? entry.address : entry.offset;
            vm->fields[field].size = size_of_type(text);
            vm->fields[field].is_present = true;
        }
    }
}

static void read_sizes(RuntimeProcess *process) {
    Hotspot *vm = process->state;
    struct {
        uint64_t name, base;
        uint32_t is_object, is_integer, is_unsigned;
        uint64_t size;
    } entry;
    uint64_t table = exported(process, "gHotSpotVMTypes");
    if (exported(process, "gHotSpotVMTypeEntryArrayStride") != sizeof entry)
        return;
    for (size_t i = 0; i < MAX_TABLE_ENTRIES; i++) {
        if (!memory_read(&process->memory, table + i * sizeof entry, &entry, sizeof entry) ||
            !entry.name)
            return;
        char name[MAX_IDENTIFIER];
        hotspot_text(process, entry.name, name, sizeof name);
        if (text_equal(name, "HeapBlock"))
            vm->block_size = entry.size;
        else if (text_equal(name, "PcDesc"))
            vm->pc_size = entry.size;
        else if (text_equal(name, "ConstantPool"))
            vm->pool_size = entry.size;
    }
}

static bool is_supported(const Hotspot *vm) {
    for (VmField field = 0; field < VM_FIELDS; field++)
        if (!vm->fields[field].is_present && is_needed(field, vm->version))
            return false;
    return vm->block_size && vm->pc_size && vm->pool_size && vm->version <= UINT8_MAX &&
           memchr(known_versions, (int)vm->version, sizeof known_versions);
}

static bool read_code_heaps(RuntimeProcess *process) {
    enum { MAX_SEGMENT_BITS = 16 };
    Hotspot *vm = process->state;
    uint64_t list = hotspot_field(process, 0, VM_CODE_HEAPS);
    uint64_t count = hotspot_field(process, list, VM_LIST_LENGTH);
    uint64_t items = hotspot_field(process, list, VM_LIST_ITEMS);
    for (size_t i = 0; i < MIN(count, MAX_CODE_HEAPS); i++) {
        uint64_t heap = memory_word(&process->memory, items + i * sizeof(uint64_t));
        uint64_t space = heap + vm->fields[VM_HEAP_MEMORY].offset;
        uint64_t map_space = heap + vm->fields[VM_HEAP_SEGMENT_MAP].offset;
        vm->heaps[i] = (CodeHeap){.start = hotspot_field(process, space, VM_SPACE_START),
                                  .end = hotspot_field(process, space, VM_SPACE_END),
                                  .segment_map = hotspot_field(process, map_space, VM_SPACE_START),
                                  .segment_bits =
                                      (unsigned)hotspot_field(process, heap, VM_HEAP_SEGMENT_BITS)};
        if (vm->heaps[i].segment_bits > MAX_SEGMENT_BITS)
            return false;
    }
    return count > 0 && count <= MAX_CODE_HEAPS && !process->memory.error;
}

RuntimeProblem hotspot_open(RuntimeProcess *process) {
    Hotspot *vm = process->state;
    process->memory.error = 0;
    read_fields(process);
    read_sizes(process);
    vm->version = hotspot_field(process, 0, VM_MAJOR_VERSION);
    if (!is_supported(vm))
        return RUNTIME_UNSUPPORTED;
    if (!(vm->call_stub_return = hotspot_field(process, 0, VM_CALL_STUB_RETURN)))
        return RUNTIME_UNRECORDED; // it is still starting
    return read_code_heaps(process) ? RUNTIME_FINE : RUNTIME_UNSUPPORTED;
}

static bool read_symbol(RuntimeProcess *process, uint64_t symbol, char text[MAX_NAME_BYTES]) {
    const Hotspot *vm = process->state;
    uint64_t length = hotspot_field(process, symbol, VM_SYMBOL_LENGTH);
    length = MIN(length, MAX_NAME_BYTES - 1);
    text[length] = '\0';
    return length > 0 &&
           memory_read(&process->memory, symbol + vm->fields[VM_SYMBOL_TEXT].offset, text,
                       length) &&
           strlen(text) == length;
}

// A hidden class has its address in its name, and a lambda's may have a serial number. Both differ
// from run to run.
static void tidy_class_name(char *name) {
    char *address = strstr(name, "+0x");
    if (address)
        *address = '\0';
    char *lambda = strstr(name, "$$Lambda$");
    if (lambda)
        lambda[strlen("$$Lambda")] = '\0';
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '.';
}

// The pool's tags are an array: its length, and then a byte for each constant.
static bool is_text_constant(RuntimeProcess *process, uint64_t pool, uint64_t index) {
    enum { CONSTANT_UTF8 = 1 };
    uint64_t tags = hotspot_field(process, pool, VM_POOL_TAGS);
    uint32_t length = 0;
    uint8_t tag = 0;
    return memory_read(&process->memory, tags, &length, sizeof length) && index < length &&
           length == hotspot_field(process, pool, VM_POOL_LENGTH) &&
           memory_read(&process->memory, tags + sizeof length + index, &tag, sizeof tag) &&
           tag == CONSTANT_UTF8;
}

enum { FULL_NAME_BYTES = 2 * MAX_NAME_BYTES };

// Returns the method's pool of constants, or 0 if it is no method.
static uint64_t read_name(RuntimeProcess *process, uint64_t method, char name[FULL_NAME_BYTES]) {
    const Hotspot *vm = process->state;
    uint64_t constant_part = hotspot_field(process, method, VM_METHOD_CONST);
    uint64_t pool = hotspot_field(process, constant_part, VM_CONST_POOL);
    uint64_t index = hotspot_field(process, constant_part, VM_CONST_NAME_INDEX);
    if (!is_text_constant(process, pool, index))
        return 0;
    uint64_t class = hotspot_field(process, pool, VM_POOL_CLASS);
    uint64_t symbol = memory_word(&process->memory, pool + vm->pool_size + index * sizeof symbol);
    char class_name[MAX_NAME_BYTES];
    char method_name[MAX_NAME_BYTES];
    if (!read_symbol(process, hotspot_field(process, class, VM_CLASS_NAME), class_name) ||
        !read_symbol(process, symbol, method_name))
        return 0;
    tidy_class_name(class_name);
    snprintf(name, FULL_NAME_BYTES, "%s.%s", class_name, method_name);
    return strpbrk(name, ";[/") ? 0 : pool; // as the JVM's specification has it
}

// Compiled code keeps its methods alive, and no compile id is used twice.
const Frame *hotspot_compiled_method(RuntimeProcess *process, uint64_t method,
                                     uint64_t compile_id) {
    FunctionKey key = {.words = {method, compile_id}};
    const Frame *known = runtime_cached_function(process, key);
    char name[FULL_NAME_BYTES];
    if (known || !read_name(process, method, name))
        return known;
    return runtime_cache_function(process, key, name, "");
}

// Nothing tells that a class has been unloaded, so the name is read again each second.
const Frame *hotspot_interpreted_method(RuntimeProcess *process, uint64_t method,
                                        uint64_t pool_cache, uint64_t sample_ns) {
    static struct {
        FunctionKey key;
        uint64_t until_ns;
        uint32_t serial;
    } lately_read[2048];
    FunctionKey key = {.words = {method, 0, pool_cache}};
    size_t slot = table_hash(&key, sizeof key) % ARRAY_SIZE(lately_read);
    bool is_fresh = memcmp(&lately_read[slot].key, &key, sizeof key) == 0 &&
                    lately_read[slot].serial == process->memory.serial &&
                    sample_ns < lately_read[slot].until_ns;
    const Frame *known = is_fresh ? runtime_cached_function(process, key) : NULL;
    if (known)
        return known;
    char name[FULL_NAME_BYTES];
    uint64_t pool = read_name(process, method, name);
    if (!pool || hotspot_field(process, pool, VM_POOL_CACHE) != pool_cache)
        return NULL;
    lately_read[slot].key = key;
    lately_read[slot].serial = process->memory.serial;
    lately_read[slot].until_ns = sample_ns + NS_PER_SECOND;
    return runtime_cache_function(process, key, name, "");
}
