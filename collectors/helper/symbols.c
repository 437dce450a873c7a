#include "collectors/helper/symbols.h"

#include <lzma.h>
#include <stdlib.h>

#include "base/error.h"
#include "collectors/helper/budget.h"

enum { MAX_INFLATED_BYTES = 16 << 20, MAX_DECODER_BYTES = 80 << 20 };

// `read` before `__read`, and `malloc` before `__libc_malloc`.
static int compare(const void *first, const void *second, void *names) {
    const Symbol *a = first;
    const Symbol *b = second;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    const char *a_name = (const char *)names + a->name;
    const char *b_name = (const char *)names + b->name;
    if ((a_name[0] == '_') != (b_name[0] == '_'))
        return a_name[0] == '_' ? 1 : -1;
    size_t a_length = strcspn(a_name, "@");
    size_t b_length = strcspn(b_name, "@");
    if (a_length != b_length)
        return a_length < b_length ? -1 : 1;
    return strcmp(a_name, b_name);
}

int symbols_adopt(Symbols *symbols, Buffer *items) {
    Symbol *all = (Symbol *)items->data;
    size_t count = items->length / sizeof *all;
    if (items->failed || count == 0)
        return items->failed ? -ENOMEM : -ENOENT;
    *items = (Buffer){0};
    qsort_r(all, count, sizeof *all, compare, symbols->names);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++)
        if (all[i].start != all[kept - 1].start)
            all[kept++] = all[i];
    symbols->items = realloc(all, kept * sizeof *all) ?: all;
    symbols->count = kept;
    return 0;
}

void symbols_free(Symbols *symbols) {
    free(symbols->items);
    free(symbols->names);
    *symbols = (Symbols){0};
}

const Symbol *symbols_find(const Symbols *symbols, uint64_t address) {
    size_t low = 0;
    for (size_t high = symbols->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (symbols->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    const Symbol *symbol = low > 0 ? &symbols->items[low - 1] : NULL;
    return symbol && address - symbol->start < symbol->size ? symbol : NULL;
}

static int add_function(void *items, const GElf_Sym *function, const char *name) {
    if (GELF_ST_TYPE(function->st_info) != STT_FUNC || function->st_size == 0 ||
        function->st_size > UINT32_MAX || !name[0])
        return 0;
    Symbol symbol = {.start = function->st_value,
                     .size = (uint32_t)function->st_size,
                     .name = function->st_name};
    buffer_add(items, &symbol, sizeof symbol);
    return 0;
}

int symbols_read(Symbols *symbols, const ElfFile *file, const char *section_name) {
    GElf_Shdr table;
    if (!elf_file_find(file, section_name, &table))
        return -ENOENT;
    if (table.sh_size > file->size)
        return -EBADMSG;
    CLEANUP(buffer_free) Buffer items = {0};
    size_t most_bytes = table.sh_size / sizeof(GElf_Sym) * sizeof(Symbol);
    if (!budget_make_room(most_bytes) || !buffer_reserve(&items, most_bytes))
        return -ENOMEM;
    int result = elf_file_each_function(file, &table, &symbols->names, add_function, &items);
    if (result == 0)
        result = symbols_adopt(symbols, &items);
    if (result < 0)
        symbols_free(symbols);
    return result;
}

static int inflate(const char *packed, size_t size, Buffer *plain) {
    CLEANUP(lzma_end) lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret status = lzma_stream_decoder(&stream, MAX_DECODER_BYTES, 0);
    stream.next_in = (const uint8_t *)packed;
    stream.avail_in = size;
    while (status == LZMA_OK) {
        if (plain->length >= MAX_INFLATED_BYTES || !budget_make_room(plain->capacity) ||
            !buffer_reserve(plain, 64 << 10))
            return -ENOMEM;
        stream.next_out = (uint8_t *)plain->data + plain->length;
        stream.avail_out = plain->capacity - plain->length - 1;
        status = lzma_code(&stream, LZMA_FINISH);
        plain->length = stream.total_out;
    }
    if (status == LZMA_MEM_ERROR || status == LZMA_MEMLIMIT_ERROR)
        return -ENOMEM;
    return status == LZMA_STREAM_END ? 0 : -EBADMSG;
}

int symbols_read_mini_debug_info(Symbols *symbols, const ElfFile *file) {
    GElf_Shdr section;
    if (!elf_file_find(file, ".gnu_debugdata", &section))
        return -ENOENT;
    CLEANUP(free_bytes) char *packed = NULL;
    CLEANUP(buffer_free) Buffer plain = {0};
    CLEANUP(elf_file_close) ElfFile inner = {0};
    TRY(elf_file_load(file, section.sh_offset, section.sh_size, &packed));
    TRY(inflate(packed, section.sh_size, &plain));
    TRY(elf_file_open(&inner, -1, plain.data, plain.length));
    return symbols_read(symbols, &inner, ".symtab");
}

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
} GoDetails;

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

// Go 1.26 leaves it out of the header. Then .text serves, unless C code has a part of that.
static int find_text_start(const ElfFile *file, uint32_t text_size, uint64_t *start) {
    enum { MAX_PADDING = 64 };
    GElf_Shdr text;
    if (*start)
        return 0;
    if (!elf_file_find(file, ".text", &text) || text.sh_size - text_size > MAX_PADDING)
        return -ENOENT;
    *start = text.sh_addr;
    return 0;
}

static int read_go_table(Symbols *symbols, const ElfFile *file) {
    GoHeader header;
    uint64_t base = 0;
    TRY(find_go_header(file, &header, &base));
    uint64_t names_size = header.units_offset - header.names_offset;
    uint64_t entries_at = base + header.functions_offset;
    size_t count = header.function_count;
    CLEANUP(free_bytes) char *bytes = NULL;
    TRY(elf_file_load(file, base + header.names_offset, names_size, &symbols->names));
    TRY(elf_file_load(file, entries_at, (count + 1) * sizeof(GoEntry), &bytes));
    const GoEntry *entries = (const GoEntry *)bytes;
    TRY(find_text_start(file, entries[count].start, &header.text_start));

    CLEANUP(buffer_free) Buffer items = {0};
    if (!budget_make_room(count * sizeof(Symbol)) ||
        !buffer_reserve(&items, count * sizeof(Symbol)))
        return -ENOMEM;
    for (const GoEntry *entry = entries; entry < entries + count; entry++) {
        GoDetails details;
        TRY(elf_file_read(file, entries_at + entry->details, sizeof details, &details));
        if (details.start != entry->start || entry[1].start < entry->start ||
            details.name >= names_size)
            return -EBADMSG;
        Symbol symbol = {.start = header.text_start + entry->start,
                         .size = entry[1].start - entry->start,
                         .name = details.name};
        if (symbol.size > 0 && symbols->names[symbol.name])
            buffer_add(&items, &symbol, sizeof symbol);
    }
    return symbols_adopt(symbols, &items);
}

int symbols_read_go(Symbols *symbols, const ElfFile *file) {
    int result = read_go_table(symbols, file);
    if (result < 0)
        symbols_free(symbols);
    return result;
}
