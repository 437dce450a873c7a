#include "collectors/helper/symbols.h"

#include <lzma.h>
#include <stdlib.h>

#include "base/error.h"
#include "collectors/helper/bisect.h"
#include "collectors/helper/budget.h"

enum { MAX_INFLATED_BYTES = 16 << 20, MAX_DECODER_BYTES = 80 << 20 };
enum { MAX_TABLE_SYMBOLS = 4 << 20, MAX_ALIASES = 32 };

// `read` before `__read`, and `malloc` before `__libc_malloc`.
static int compare_aliases(const char *a, const char *b) {
    if ((a[0] == '_') != (b[0] == '_'))
        return a[0] == '_' ? 1 : -1;
    size_t a_length = strcspn(a, "@");
    size_t b_length = strcspn(b, "@");
    if (a_length != b_length)
        return a_length < b_length ? -1 : 1;
    return strcmp(a, b);
}

static int compare(const void *first, const void *second, void *names) {
    const Symbol *a = first;
    const Symbol *b = second;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return compare_aliases((const char *)names + a->name, (const char *)names + b->name);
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
    size_t low = COUNT_BEFORE(i, symbols->count, symbols->items[i].start <= address);
    const Symbol *symbol = low > 0 ? &symbols->items[low - 1] : NULL;
    return symbol && address - symbol->start < symbol->size ? symbol : NULL;
}

static bool is_function(const Elf64_Sym *symbol) {
    return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
           symbol->st_size > 0 && symbol->st_name > 0;
}

static int compare_keys(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

// A key has a function's address in its upper bits, and its number in the table below that.
enum { NUMBER_BITS = 22 };
_Static_assert(MAX_TABLE_SYMBOLS <= 1 << NUMBER_BITS, "each number must fit");

static int list_keys(const SymbolIndex *index, const ElfFile *file, Buffer *keys) {
    Elf64_Sym piece[512];
    uint64_t count = index->table_size / sizeof *piece;
    for (uint64_t done = 0; done < count; done += ARRAY_SIZE(piece)) {
        size_t length = MIN(count - done, ARRAY_SIZE(piece));
        TRY(elf_file_read(file, index->table_at + done * sizeof *piece, length * sizeof *piece,
                          piece));
        for (size_t i = 0; i < length; i++) {
            uint64_t key = piece[i].st_value << NUMBER_BITS | (done + i);
            if (is_function(&piece[i]) && key >> NUMBER_BITS == piece[i].st_value)
                buffer_add(keys, &key, sizeof key);
        }
    }
    return keys->length > 0 ? 0 : -ENOENT;
}

int symbol_index_open(SymbolIndex *index, const ElfFile *file, const char *section_name) {
    GElf_Shdr table;
    GElf_Shdr names;
    if (!elf_file_find(file, section_name, &table))
        return -ENOENT;
    if (!gelf_getshdr(elf_getscn(file->elf, table.sh_link), &names) ||
        names.sh_type != SHT_STRTAB || (names.sh_flags | table.sh_flags) & SHF_COMPRESSED ||
        table.sh_size > file->size || names.sh_size > file->size || !file->is_64_bit)
        return -EBADMSG;
    *index = (SymbolIndex){.table_at = table.sh_offset,
                           .table_size = table.sh_size,
                           .names_at = names.sh_offset,
                           .names_size = names.sh_size};
    CLEANUP(buffer_free) Buffer keys = {0};
    size_t most = table.sh_size / sizeof(Elf64_Sym);
    if (most > MAX_TABLE_SYMBOLS || !budget_make_room(most * sizeof(uint64_t)) ||
        !buffer_reserve(&keys, most * sizeof(uint64_t)))
        return -ENOMEM;
    TRY(list_keys(index, file, &keys));
    size_t count = keys.length / sizeof(uint64_t);
    qsort(keys.data, count, sizeof(uint64_t), compare_keys);
    if (!(index->numbers = calloc(count, sizeof *index->numbers)))
        return -ENOMEM;
    for (; index->count < count; index->count++)
        index->numbers[index->count] = ((uint64_t *)keys.data)[index->count] % (1 << NUMBER_BITS);
    return 0;
}

void symbol_index_close(SymbolIndex *index) {
    free(index->numbers);
    *index = (SymbolIndex){0};
}

static int read_symbol(const SymbolIndex *index, const ElfFile *file, size_t rank,
                       Elf64_Sym *symbol) {
    return elf_file_read(file, index->table_at + index->numbers[rank] * sizeof *symbol,
                         sizeof *symbol, symbol);
}

int symbol_index_find(const SymbolIndex *index, const ElfFile *file, uint64_t address,
                      NamedFunction *function) {
    Elf64_Sym symbol;
    size_t low = COUNT_BEFORE(i, index->count, ({
                                  TRY(read_symbol(index, file, i, &symbol));
                                  symbol.st_value <= address;
                              }));
    function->name[0] = '\0';
    for (size_t rank = low; rank > 0 && low - rank < MAX_ALIASES; rank--) {
        char alias[sizeof function->name];
        TRY(read_symbol(index, file, rank - 1, &symbol));
        if (rank < low && symbol.st_value != function->start)
            break;
        function->start = symbol.st_value;
        if (address - symbol.st_value >= symbol.st_size)
            continue;
        TRY(elf_file_read_text(file, index->names_at + symbol.st_name,
                               index->names_at + index->names_size, alias, sizeof alias));
        if (!function->name[0] || compare_aliases(alias, function->name) < 0)
            memcpy(function->name, alias, strlen(alias) + 1);
    }
    return function->name[0] ? 0 : -ENOENT;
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

int symbols_inflate_mini_debug_info(const ElfFile *file, Buffer *plain) {
    GElf_Shdr section;
    if (!elf_file_find(file, ".gnu_debugdata", &section))
        return -ENOENT;
    CLEANUP(free_bytes) char *packed = NULL;
    TRY(elf_file_load(file, section.sh_offset, section.sh_size, &packed));
    return inflate(packed, section.sh_size, plain);
}
