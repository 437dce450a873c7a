#include "collectors/helper/kernel_symbols.h"

#include <lzma.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "collectors/helper/opener.h"

#define CHECK_NS NS_PER_SECOND

enum { MAX_FUNCTION_BYTES = 128 << 10, LINE_BYTES = 1024 };

// Until sizes are known, a Symbol's `size` tells its module, and this one the kernel itself.
enum { NO_MODULE = 0 };

// Clang and GCC put these few bytes in front of each function.
static bool is_padding(const char *name) {
    return text_after(name, "__cfi_") || text_after(name, "__pfx_");
}

// A line is ADDRESS TYPE NAME, and for a module a tab and [MODULE].
static void add_line(char *line, Buffer *items, Buffer *names) {
    char *end = NULL;
    uint64_t address = strtoull(line, &end, 16);
    if (address == 0 || end[0] != ' ' || !end[1] || !strchr("tTwW", end[1]) || end[2] != ' ')
        return;
    const char *name = end + 3;
    size_t length = strcspn(name, "\t\n");
    const char *module = name[length] == '\t' ? name + length + 1 : NULL;
    if (length == 0 || name[0] == '$' || is_padding(name) ||
        (module && (text_after(module, "[bpf]") || text_after(module, "[__builtin__"))))
        return;
    uint32_t owner = module ? lzma_crc32((const uint8_t *)module, strlen(module), 0) : NO_MODULE;
    Symbol symbol = {.start = address, .size = owner, .name = (uint32_t)names->length};
    buffer_add(items, &symbol, sizeof symbol);
    buffer_add(names, name, length);
    buffer_add_char(names, '\0');
}

int kernel_symbols_parse(Symbols *symbols, FILE *kallsyms) {
    CLEANUP(buffer_free) Buffer items = {0};
    Buffer names = {0};
    for (char line[LINE_BYTES]; fgets(line, sizeof line, kallsyms);)
        add_line(line, &items, &names);
    if (names.failed)
        return -ENOMEM;
    symbols->names = realloc(names.data, names.length + 1) ?: names.data;
    TRY(symbols_adopt(symbols, &items));
    for (size_t i = 0; i < symbols->count; i++) {
        Symbol *symbol = &symbols->items[i];
        bool has_end = i + 1 < symbols->count && symbol[1].size == symbol->size &&
                       symbol[1].start - symbol->start <= MAX_FUNCTION_BYTES;
        symbol->size = has_end ? (uint32_t)(symbol[1].start - symbol->start) : 0;
    }
    return 0;
}

static FILE *open_list(OpenKind kind) {
    CLEANUP(close_fd) int fd = opener_open(kind, 0, "");
    FILE *list = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (list)
        take_fd(&fd);
    return list;
}

// Of each module's name and address. The rest of its line changes as it is used.
static uint32_t checksum_of_modules(void) {
    CLEANUP(close_file) FILE *list = open_list(OPEN_KERNEL_MODULES);
    uint32_t checksum = 0;
    for (char line[LINE_BYTES]; list && fgets(line, sizeof line, list);) {
        const char *address = strstr(line, " 0x") ?: "";
        checksum = lzma_crc32((const uint8_t *)line, strcspn(line, " "), checksum);
        checksum = lzma_crc32((const uint8_t *)address, strlen(address), checksum);
    }
    return checksum;
}

const char *kernel_symbols_find(uint64_t address, uint64_t now_ns) {
    static Symbols symbols;
    static uint64_t checked_ns;
    static uint32_t modules;
    if (!checked_ns || now_ns > checked_ns + CHECK_NS) {
        uint32_t checksum = checksum_of_modules();
        if (!checked_ns || checksum != modules) {
            CLEANUP(close_file) FILE *list = open_list(OPEN_KERNEL_SYMBOLS);
            symbols_free(&symbols);
            if (list && kernel_symbols_parse(&symbols, list) < 0)
                symbols_free(&symbols);
        }
        modules = checksum;
        checked_ns = now_ns;
    }
    const Symbol *symbol = symbols_find(&symbols, address);
    return symbol ? symbols.names + symbol->name : NULL;
}
