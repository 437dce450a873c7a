#include "collectors/helper/go_table.h"

#include "base/error.h"
#include "collectors/helper/bisect.h"
#include "collectors/helper/budget.h"

#define GO_1_18 0xfffffff0
#define GO_1_20 0xfffffff1

// Offsets are from this header.
typedef struct {
    uint32_t magic;
    uint16_t zero;
    uint8_t instruction_size;
    uint8_t pointer_size;
    uint64_t function_count;
    uint64_t file_count;
    uint64_t text_start;
    uint64_t names_offset;
    uint64_t units_offset; // which follow the names
    uint64_t files_offset;
    uint64_t values_offset;
    uint64_t functions_offset;
} GoHeader;

// One for each function, and one more for the end of the last.
typedef struct {
    uint32_t start;   // from the start of the text
    uint32_t details; // from the start of the entries
} GoEntry;

typedef struct {
    uint32_t start;
    uint32_t name;
    uint32_t arguments_size;
    uint32_t defer_return;
    uint32_t frame_sizes; // from the start of the values; 0 for none
} GoDetails;

enum { FLAGS_AT_1_18 = 37, FLAGS_AT_1_20 = 41, FLAG_TOP_FRAME = 1, FLAG_WRITES_SP = 2 };

static bool is_go_header(const GoHeader *header, uint64_t room) {
    return (header->magic == GO_1_18 || header->magic == GO_1_20) && header->zero == 0 &&
           header->pointer_size == 8 && header->names_offset >= sizeof *header &&
           header->names_offset < header->units_offset &&
           header->units_offset < header->functions_offset && header->functions_offset < room &&
           header->function_count < (room - header->functions_offset) / sizeof(GoEntry);
}

// The system's linker, which cgo takes, leaves the table of a PIE somewhere in .data.rel.ro.
static int find_go_header(const ElfFile *file, GoHeader *header, uint64_t *offset) {
    GElf_Shdr section;
    if (!elf_file_find(file, ".gopclntab", &section) &&
        !elf_file_find(file, ".data.rel.ro.gopclntab", &section) &&
        !(elf_file_find(file, ".go.buildinfo", &section) &&
          elf_file_find(file, ".data.rel.ro", &section)))
        return -ENOENT;
    uint32_t piece[4096];
    for (uint64_t done = 0; done < section.sh_size; done += sizeof piece) {
        size_t size = MIN(section.sh_size - done, sizeof piece);
        TRY(elf_file_read(file, section.sh_offset + done, size, piece));
        for (size_t i = 0; i < size / sizeof *piece; i += 2) {
            uint64_t within = done + i * sizeof *piece;
            *offset = section.sh_offset + within;
            if ((piece[i] == GO_1_18 || piece[i] == GO_1_20) &&
                elf_file_read(file, *offset, sizeof *header, header) == 0 &&
                is_go_header(header, section.sh_size - within))
                return 0;
        }
    }
    return -ENOENT;
}

// Some linkers leave 0 in the file where the loader is to put an address.
static int read_relocation(const ElfFile *file, uint64_t address, uint64_t *value) {
    GElf_Shdr section;
    if (!elf_file_find(file, ".rela.dyn", &section) && !elf_file_find(file, ".rela", &section))
        return 0;
    Elf64_Rela piece[512];
    for (uint64_t done = 0; done < section.sh_size; done += sizeof piece) {
        size_t size = MIN(section.sh_size - done, sizeof piece);
        TRY(elf_file_read(file, section.sh_offset + done, size, piece));
        for (size_t i = 0; i < size / sizeof *piece; i++)
            if (piece[i].r_offset == address)
                *value = (uint64_t)piece[i].r_addend;
    }
    return 0;
}

// Go 1.26 has moved it from the header to the runtime's record of the module. Failing both, .text
// serves, unless C code has a part of that.
static int find_text_start(const ElfFile *file, uint32_t text_size, uint64_t *start) {
    enum { TEXT_IN_MODULE = 176, MAX_PADDING = 64 };
    GElf_Shdr section;
    if (!*start && elf_file_find(file, ".go.module", &section)) {
        TRY(elf_file_read(file, section.sh_offset + TEXT_IN_MODULE, sizeof *start, start));
        if (!*start)
            TRY(read_relocation(file, section.sh_addr + TEXT_IN_MODULE, start));
        // A later Go may have something else there.
        if (!elf_file_find(file, ".text", &section) || *start - section.sh_addr >= section.sh_size)
            *start = 0;
    }
    if (*start)
        return 0;
    if (!elf_file_find(file, ".text", &section) || section.sh_size - text_size > MAX_PADDING)
        return -ENOENT;
    *start = section.sh_addr;
    return 0;
}

static int read_entry(const GoTable *table, const ElfFile *file, uint64_t index, GoEntry *entry) {
    return elf_file_read(file, table->entries_at + index * sizeof *entry, sizeof *entry, entry);
}

int go_table_open(GoTable *table, const ElfFile *file) {
    GoHeader header;
    uint64_t base = 0;
    *table = (GoTable){0};
    TRY(find_go_header(file, &header, &base));
    *table = (GoTable){.text_start = header.text_start,
                       .entries_at = base + header.functions_offset,
                       .names_at = base + header.names_offset,
                       .names_end = base + header.units_offset,
                       .values_at = base + header.values_offset,
                       .flags_at = header.magic == GO_1_18 ? FLAGS_AT_1_18 : FLAGS_AT_1_20,
                       .instruction_size = header.instruction_size};
    uint32_t text_size = 0;
    TRY(elf_file_read(file, table->entries_at + header.function_count * sizeof(GoEntry),
                      sizeof text_size, &text_size));
    TRY(find_text_start(file, text_size, &table->text_start));
    table->count = header.function_count;
    return 0;
}

// Also gives where the function ends.
static int read_details(const GoTable *table, const ElfFile *file, uint64_t index, GoEntry *entry,
                        GoDetails *details, uint32_t *end) {
    TRY(read_entry(table, file, index, entry));
    TRY(elf_file_read(file, table->entries_at + (index + 1) * sizeof *entry, sizeof *end, end));
    uint64_t at = table->entries_at + entry->details;
    *details = (GoDetails){0};
    TRY(elf_file_read(file, at, MAX(MIN(sizeof *details, file->size - at), 1), details));
    bool is_sound = details->start == entry->start && *end >= entry->start &&
                    details->name < table->names_end - table->names_at;
    return is_sound ? 0 : -EBADMSG;
}

typedef struct {
    const uint8_t *next;
    const uint8_t *end;
} Varints;

static bool take_varint(Varints *bytes, uint32_t *value) {
    *value = 0;
    for (int shift = 0; shift < 32 && bytes->next < bytes->end; shift += 7) {
        *value |= (uint32_t)(*bytes->next & 0x7f) << shift;
        if (*bytes->next++ < 0x80)
            return true;
    }
    return false;
}

// The sizes are pairs of a change, with its sign in the lowest bit, and of how many instructions it
// holds for. They start from -1.
static int find_frame_size(const GoTable *table, const ElfFile *file, uint32_t sizes,
                           uint64_t within, int32_t *size) {
    uint8_t piece[8192];
    uint64_t at = table->values_at + sizes;
    size_t length = MIN(sizeof piece, file->size - at);
    TRY(elf_file_read(file, at, length, piece));
    Varints bytes = {.next = piece, .end = piece + length};
    uint32_t value = UINT32_MAX;
    uint64_t reached = 0;
    for (uint32_t change, count;
         take_varint(&bytes, &change) && change != 0 && take_varint(&bytes, &count);) {
        value += change & 1 ? ~(change >> 1) : change >> 1;
        reached += (uint64_t)count * table->instruction_size;
        if (within < reached) {
            *size = value < INT32_MAX / 2 ? (int32_t)value : -1;
            break;
        }
    }
    return 0;
}

int go_table_find(const GoTable *table, const ElfFile *file, uint64_t address,
                  NamedFunction *function, GoFrame *frame) {
    uint64_t within = address - table->text_start;
    GoEntry entry;
    size_t low = COUNT_BEFORE(i, table->count, ({
                                  TRY(read_entry(table, file, i, &entry));
                                  entry.start <= within;
                              }));
    if (low == 0)
        return -ENOENT;
    GoDetails details;
    uint32_t end = 0;
    TRY(read_details(table, file, low - 1, &entry, &details, &end));
    TRY(elf_file_read_text(file, table->names_at + details.name, table->names_end, function->name,
                           sizeof function->name));
    if (within >= end || !function->name[0])
        return -ENOENT;
    function->start = table->text_start + entry.start;
    *frame = (GoFrame){.size = -1};
    if (details.frame_sizes == 0)
        return 0;
    uint8_t flags = 0;
    TRY(elf_file_read(file, table->entries_at + entry.details + table->flags_at, 1, &flags));
    frame->is_outermost = flags & FLAG_TOP_FRAME;
    frame->switches_stack = flags & FLAG_WRITES_SP;
    return find_frame_size(table, file, details.frame_sizes, within - entry.start, &frame->size);
}

static int read_all_names(Symbols *symbols, const ElfFile *file) {
    GoTable table;
    TRY(go_table_open(&table, file));
    TRY(elf_file_load(file, table.names_at, table.names_end - table.names_at, &symbols->names));
    CLEANUP(buffer_free) Buffer items = {0};
    if (!budget_make_room(table.count * sizeof(Symbol)) ||
        !buffer_reserve(&items, table.count * sizeof(Symbol)))
        return -ENOMEM;
    for (uint64_t i = 0; i < table.count; i++) {
        GoEntry entry;
        GoDetails details;
        uint32_t end = 0;
        TRY(read_details(&table, file, i, &entry, &details, &end));
        Symbol symbol = {.start = table.text_start + entry.start,
                         .size = end - entry.start,
                         .name = details.name};
        if (symbol.size > 0 && symbols->names[symbol.name])
            buffer_add(&items, &symbol, sizeof symbol);
    }
    return symbols_adopt(symbols, &items);
}

int symbols_read_go(Symbols *symbols, const ElfFile *file) {
    int result = read_all_names(symbols, file);
    if (result < 0)
        symbols_free(symbols);
    return result;
}
