#include "collectors/helper/runtimes/memory.h"

#include <elf.h>
#include <errno.h>
#include <string.h>

#include "base/macros.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/opener.h"

enum { PAGE_BYTES = 4096, PAGE_SLOT_BITS = 7 };
enum { MAX_HEADERS = 64, MAX_DYNAMIC_ENTRIES = 256, MAX_CHAIN = 256, MAX_SYMBOL_BYTES = 256 };

// Each page has one place here. They take no memory until a runtime is read.
static struct {
    uint64_t batch;
    uint64_t address;
    uint32_t serial;
    int error;
} slots[1 << PAGE_SLOT_BITS];
static char pages[1 << PAGE_SLOT_BITS][PAGE_BYTES];
static uint64_t batch = 1;

void memory_forget_pages(void) {
    batch++;
}

// A page may be a file's, on a file system that hangs.
static int fetch_page(const Memory *memory, uint64_t address, char *into) {
    if (file_bans_begin_read(~((uint64_t)READ_MEMORY << 32 | memory->pid)) < 0)
        return -EBUSY;
    MemoryRange range = {.address = address, .size = PAGE_BYTES, .serial = memory->serial};
    int result = opener_read(memory->pid, range, into);
    file_bans_end_read();
    return result;
}

static const char *page_at(Memory *memory, uint64_t address) {
    size_t index =
        (address + memory->serial) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - PAGE_SLOT_BITS);
    if (slots[index].batch != batch || slots[index].address != address ||
        slots[index].serial != memory->serial) {
        slots[index].batch = batch;
        slots[index].address = address;
        slots[index].serial = memory->serial;
        slots[index].error = fetch_page(memory, address, pages[index]);
    }
    if (slots[index].error == 0)
        return pages[index];
    memory->error = slots[index].error;
    return NULL;
}

static bool read_image(Memory *memory, uint64_t address, void *into, size_t size) {
    if (address > memory->image_size || size > memory->image_size - address) {
        memory->error = -EFAULT;
        return false;
    }
    memcpy(into, memory->image + address, size);
    return true;
}

bool memory_read(Memory *memory, uint64_t address, void *into, size_t size) {
    if (memory->image)
        return read_image(memory, address, into, size);
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % PAGE_BYTES;
        size_t length = MIN(size - done, PAGE_BYTES - offset);
        const char *page = page_at(memory, address + done - offset);
        if (!page)
            return false;
        memcpy((char *)into + done, page + offset, length);
        done += length;
    }
    return true;
}

uint64_t memory_word(Memory *memory, uint64_t address) {
    uint64_t word = 0;
    return memory_read(memory, address, &word, sizeof word) ? word : 0;
}

RuntimeProblem memory_problem(const Memory *memory) {
    switch (memory->error) {
    case 0:
        return RUNTIME_FINE;
    case -EACCES:
        return RUNTIME_DENIED;
    case -EBUSY:
    case -ENOMEM:
        return RUNTIME_OVER_LIMIT;
    default:
        return RUNTIME_STALE;
    }
}

// glibc adds the bias to these entries, and musl doesn't.
static void read_dynamic_section(LoadedFile *file, Memory *memory, uint64_t address) {
    Elf64_Dyn entry;
    for (size_t i = 0; i < MAX_DYNAMIC_ENTRIES; i++) {
        if (!memory_read(memory, address + i * sizeof entry, &entry, sizeof entry) ||
            entry.d_tag == DT_NULL)
            return;
        uint64_t place = entry.d_un.d_ptr;
        if (!loaded_file_has(file, place))
            place += file->bias;
        if (entry.d_tag == DT_GNU_HASH)
            file->hash_table = place;
        else if (entry.d_tag == DT_SYMTAB)
            file->symbols = place;
        else if (entry.d_tag == DT_STRTAB)
            file->names = place;
    }
}

bool loaded_file_open(LoadedFile *file, Memory *memory, uint64_t header_address) {
    Elf64_Ehdr header;
    *file = (LoadedFile){.start = header_address};
    if (!memory_read(memory, header_address, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    uint64_t dynamic = 0;
    for (size_t i = 0; i < MIN(header.e_phnum, MAX_HEADERS); i++) {
        Elf64_Phdr segment;
        if (!memory_read(memory, header_address + header.e_phoff + i * sizeof segment, &segment,
                         sizeof segment))
            return false;
        if (segment.p_type == PT_LOAD && !file->end)
            file->bias = header_address - (segment.p_vaddr - segment.p_offset);
        if (segment.p_type == PT_LOAD)
            file->end = MAX(file->end, file->bias + segment.p_vaddr + segment.p_memsz);
        if (segment.p_type == PT_DYNAMIC)
            dynamic = segment.p_vaddr;
    }
    if (dynamic)
        read_dynamic_section(file, memory, file->bias + dynamic);
    return file->hash_table && file->symbols && file->names;
}

static bool is_called(const LoadedFile *file, Memory *memory, const Elf64_Sym *symbol,
                      const char *name) {
    char found[MAX_SYMBOL_BYTES];
    size_t size = strlen(name) + 1;
    return size <= sizeof found &&
           memory_read(memory, file->names + symbol->st_name, found, size) &&
           memcmp(found, name, size) == 0;
}

// The table has a header, a Bloom filter, each bucket's first symbol, and then each symbol's hash,
// whose lowest bit ends the bucket.
uint64_t loaded_file_symbol(const LoadedFile *file, Memory *memory, const char *name,
                            uint64_t *size) {
    struct {
        uint32_t bucket_count, first_symbol, filter_words, filter_shift;
    } table;
    if (!memory_read(memory, file->hash_table, &table, sizeof table) || table.bucket_count == 0)
        return 0;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    uint64_t buckets = file->hash_table + sizeof table + table.filter_words * sizeof(uint64_t);
    uint64_t hashes = buckets + table.bucket_count * sizeof hash;
    uint32_t first = 0;
    if (!memory_read(memory, buckets + hash % table.bucket_count * sizeof hash, &first,
                     sizeof first))
        return 0;
    uint32_t found = 0;
    for (uint64_t i = first; first && i < first + (uint64_t)MAX_CHAIN && !(found & 1); i++) {
        Elf64_Sym symbol;
        if (!memory_read(memory, hashes + (i - table.first_symbol) * sizeof hash, &found,
                         sizeof found))
            return 0;
        if ((found | 1) != (hash | 1) ||
            !memory_read(memory, file->symbols + i * sizeof symbol, &symbol, sizeof symbol) ||
            symbol.st_shndx == SHN_UNDEF || !is_called(file, memory, &symbol, name))
            continue;
        if (size)
            *size = symbol.st_size;
        return file->bias + symbol.st_value;
    }
    return 0;
}
