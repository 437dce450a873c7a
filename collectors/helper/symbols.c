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
