#include "collectors/helper/go_symbols.h"

#include "base/error.h"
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
} Header;

// One for each function, and one more for the end of the last.
typedef struct {
    uint32_t start;   // from the start of the text
    uint32_t details; // from the first of these
} Entry;

typedef struct {
    uint32_t start;
    uint32_t name;
} Details;

static bool is_header(const Header *header, uint64_t room) {
    return (header->magic == GO_1_18 || header->magic == GO_1_20) && header->zero == 0 &&
           header->pointer_size == 8 && header->names_offset >= sizeof *header &&
           header->names_offset < header->units_offset &&
           header->units_offset < header->functions_offset && header->functions_offset < room &&
           header->function_count < (room - header->functions_offset) / sizeof(Entry);
}

// The system's linker, which cgo takes, leaves the table of a PIE somewhere in .data.rel.ro.
static int find_header(const ElfFile *file, Header *header, uint64_t *offset) {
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
                is_header(header, section.sh_size - within))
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

static int read_table(Symbols *symbols, const ElfFile *file) {
    Header header;
    uint64_t base = 0;
    TRY(find_header(file, &header, &base));
    uint64_t names_size = header.units_offset - header.names_offset;
    uint64_t entries_at = base + header.functions_offset;
    size_t count = header.function_count;
    CLEANUP(free_bytes) char *bytes = NULL;
    TRY(elf_file_load(file, base + header.names_offset, names_size, &symbols->names));
    TRY(elf_file_load(file, entries_at, (count + 1) * sizeof(Entry), &bytes));
    const Entry *entries = (const Entry *)bytes;
    TRY(find_text_start(file, entries[count].start, &header.text_start));

    CLEANUP(buffer_free) Buffer items = {0};
    if (!budget_make_room(count * sizeof(Symbol)) ||
        !buffer_reserve(&items, count * sizeof(Symbol)))
        return -ENOMEM;
    for (const Entry *entry = entries; entry < entries + count; entry++) {
        Details details;
        TRY(elf_file_read(file, entries_at + entry->details, sizeof details, &details));
        if (details.start != entry->start || entry[1].start < entry->start ||
            details.name >= names_size)
            return -EBADMSG;
        Symbol symbol = {header.text_start + entry->start, entry[1].start - entry->start,
                         details.name};
        if (symbol.size > 0 && symbols->names[symbol.name])
            buffer_add(&items, &symbol, sizeof symbol);
    }
    return symbols_adopt(symbols, &items);
}

int go_symbols_read(Symbols *symbols, const ElfFile *file) {
    int result = read_table(symbols, file);
    if (result < 0)
        symbols_free(symbols);
    return result;
}
