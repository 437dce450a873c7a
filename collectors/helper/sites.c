#include "collectors/helper/sites.h"

#include <gelf.h>
#include <pthread.h>

#include "base/text.h"

enum { MAX_READ_MIB = 256, NOTE_USDT = 3 };

// The addresses that a file was linked for.
typedef struct {
    uint64_t code;
    uint64_t semaphore;
    uint64_t base; // of .stapsdt.base when the note was written; a prelinker moves that section
} Place;

typedef struct {
    const ProbePoint *point;
    Sites *sites;
    Error *error;
    Elf *elf;
    GElf_Ehdr header;
    uint64_t bytes_read;
    size_t notes_read;

    Place places[MAX_SITES];
    size_t place_count;
    uint64_t usdt_base;
    bool is_go;
    bool has_exceptions;
} Binary;

#define UNFIT(binary, format, ...)                                                                 \
    FAIL((binary)->error, -EINVAL, "%s " format, (binary)->point->path, ##__VA_ARGS__)
#define DAMAGED(binary) UNFIT(binary, "is damaged or cut short; install it again")

static void start_libelf(void) {
    elf_version(EV_CURRENT);
}

static void close_binary(Binary *binary) {
    elf_end(binary->elf);
}

static bool runs_here(unsigned machine) {
#ifdef __x86_64__
    return machine == EM_X86_64 || machine == EM_386;
#else
    return machine == EM_AARCH64;
#endif
}

// Before libelf sees the file: it sets aside memory for as many sections as the file claims, and a
// count of 0 in the header stands for one of up to four billion elsewhere.
static int check_header(const Binary *binary, int fd) {
    union {
        Elf32_Ehdr narrow;
        Elf64_Ehdr wide;
    } start;
    if (pread(fd, &start, sizeof start, 0) != sizeof start ||
        memcmp(start.wide.e_ident, ELFMAG, SELFMAG) != 0)
        return UNFIT(binary, "is no ELF program or library; if it is a script, name the program "
                             "that it runs");
    if (start.wide.e_ident[EI_DATA] != ELFDATA2LSB || !runs_here(start.wide.e_machine))
        return UNFIT(binary, "is built for another kind of CPU; name the file that runs here");
    bool is_wide = start.wide.e_ident[EI_CLASS] == ELFCLASS64;
    if ((is_wide ? start.wide.e_shnum : start.narrow.e_shnum) == 0)
        return UNFIT(binary, "has no sections to find names in, or more than 65,279; use a build "
                             "that is neither packed nor stripped of them");
    return 0;
}

static int open_binary(Binary *binary, int fd) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libelf);
    TRY(check_header(binary, fd));
    binary->elf = elf_begin(fd, ELF_C_READ, NULL);
    if (!binary->elf || !gelf_getehdr(binary->elf, &binary->header) ||
        binary->header.e_phnum == PN_XNUM)
        return DAMAGED(binary);
    return 0;
}

static int read_section(Binary *binary, Elf_Scn *section, Elf_Data **data) {
    GElf_Shdr header;
    if (!section || !gelf_getshdr(section, &header))
        return DAMAGED(binary);
    if (header.sh_size > ((uint64_t)MAX_READ_MIB << 20) - binary->bytes_read)
        return UNFIT(binary,
                     "has more than %d MiB of symbols and notes; strip those that aren't "
                     "probed",
                     MAX_READ_MIB);
    binary->bytes_read += header.sh_size;
    *data = elf_getdata(section, NULL);
    return *data && (*data)->d_buf ? 0 : DAMAGED(binary);
}

// Not through elf_strptr, which would inflate a compressed table to any size.
static int read_strings(Binary *binary, size_t index, Elf_Data **strings) {
    TRY(read_section(binary, elf_getscn(binary->elf, index), strings));
    const char *bytes = (*strings)->d_buf;
    return (*strings)->d_size > 0 && bytes[(*strings)->d_size - 1] == '\0' ? 0 : DAMAGED(binary);
}

static const char *string_at(const Elf_Data *strings, size_t offset) {
    return offset < strings->d_size ? (const char *)strings->d_buf + offset : "";
}

static int add_place(Binary *binary, Place place) {
    for (size_t i = 0; i < binary->place_count; i++)
        if (binary->places[i].code == place.code)
            return 0;
    if (binary->place_count == MAX_SITES)
        return UNFIT(binary, "has '%s' in more than %d places; probe something else",
                     binary->point->name, MAX_SITES);
    binary->places[binary->place_count++] = place;
    return 0;
}

// The shortest symbol that holds the name is most likely its mangled or qualified form.
static void offer_symbol(Binary *binary, const char *name) {
    char *best = binary->sites->nearest.name;
    size_t limit = best[0] ? strlen(best) : sizeof binary->sites->nearest.name;
    size_t length = strnlen(name, limit);
    if (length < limit && strstr(name, binary->point->name))
        memcpy(best, name, length + 1);
}

static int take_symbol(Binary *binary, const GElf_Sym *symbol, const char *name) {
    int type = GELF_ST_TYPE(symbol->st_info);
    if (symbol->st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_GNU_IFUNC))
        return 0;
    binary->is_go |= text_equal(name, "runtime.morestack");
    const char *version = text_after(name, binary->point->name);
    if (!version || (version[0] && version[0] != '@')) {
        offer_symbol(binary, name);
        return 0;
    }
    if (type == STT_GNU_IFUNC)
        return UNFIT(binary,
                     "picks one of several functions for '%s' when a program starts (IFUNC), so "
                     "no call would be seen; probe the one that it picks, or a caller",
                     binary->point->name);
    return add_place(binary, (Place){.code = symbol->st_value});
}

static int search_symbols(Binary *binary, Elf_Scn *section, size_t strings_index) {
    Elf_Data *symbols = NULL;
    Elf_Data *strings = NULL;
    TRY(read_section(binary, section, &symbols));
    TRY(read_strings(binary, strings_index, &strings));
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(symbols, i, &symbol); i++)
        TRY(take_symbol(binary, &symbol, string_at(strings, symbol.st_name)));
    return 0;
}

// Three addresses, then the provider, the name and the arguments as strings.
static int take_usdt_note(Binary *binary, const char *note, size_t size) {
    size_t width = gelf_fsize(binary->elf, ELF_T_ADDR, 1, EV_CURRENT);
    if (size <= 3 * width || note[size - 1] != '\0')
        return DAMAGED(binary);
    const char *provider = note + 3 * width;
    const char *name = provider + strlen(provider) + 1;
    if (name == note + size)
        return DAMAGED(binary);
    if (!text_equal(provider, binary->point->provider) || !text_equal(name, binary->point->name)) {
        char both[sizeof binary->sites->nearest.name];
        if (snprintf(both, sizeof both, "%s:%s", provider, name) < (int)sizeof both)
            nearest_offer(&binary->sites->nearest, both);
        return 0;
    }
    Place place = {0};
    memcpy(&place.code, note, width);
    memcpy(&place.base, note + width, width);
    memcpy(&place.semaphore, note + 2 * width, width);
    return add_place(binary, place);
}

static int search_notes(Binary *binary, Elf_Scn *section) {
    static const char owner[] = "stapsdt";
    enum { MAX_NOTES = 65536 };
    Elf_Data *notes = NULL;
    TRY(read_section(binary, section, &notes));
    const char *bytes = notes->d_buf;
    GElf_Nhdr note;
    size_t owner_at = 0;
    size_t content_at = 0;
    for (size_t next = 0; (next = gelf_getnote(notes, next, &note, &owner_at, &content_at));) {
        if (++binary->notes_read > MAX_NOTES)
            return UNFIT(binary, "has more than %d USDT sites; probe something else", MAX_NOTES);
        if (note.n_type == NOTE_USDT && note.n_namesz == sizeof owner &&
            memcmp(bytes + owner_at, owner, sizeof owner) == 0)
            TRY(take_usdt_note(binary, bytes + content_at, note.n_descsz));
    }
    return 0;
}

static int search_sections(Binary *binary) {
    Elf_Data *names = NULL;
    TRY(read_strings(binary, binary->header.e_shstrndx, &names));
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header))
            return DAMAGED(binary);
        const char *name = string_at(names, header.sh_name);
        binary->is_go |= text_equal(name, ".note.go.buildid") ||
                         text_equal(name, ".go.buildinfo") || text_equal(name, ".gopclntab");
        binary->has_exceptions |= text_equal(name, ".gcc_except_table");
        if (text_equal(name, ".stapsdt.base"))
            binary->usdt_base = header.sh_addr;
        bool has_symbols = header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM;
        if (has_symbols && !binary->point->provider)
            TRY(search_symbols(binary, section, header.sh_link));
        if (text_equal(name, ".note.stapsdt") && binary->point->provider)
            TRY(search_notes(binary, section));
    }
    return 0;
}

// These don't return just once to where they were called from.
static bool returns_oddly(const Binary *binary) {
    static const char *const names[] = {"setjmp",     "sigsetjmp",   "vfork",
                                        "getcontext", "swapcontext", NULL};
    const char *name = binary->point->name;
    for (size_t i = 0; i < binary->place_count; i++)
        if (binary->places[i].code == binary->header.e_entry)
            return true;
    return text_index(name + strspn(name, "_"), names) >= 0;
}

// A return probe replaces the return address on the stack, and whoever looks there is misled.
static int check_return(const Binary *binary) {
    if (binary->is_go)
        return UNFIT(binary, "is a Go program, which a return probe would kill when a stack grows; "
                             "use uprobes alone");
    if (returns_oddly(binary))
        return UNFIT(binary,
                     "would crash from a return probe on '%s', which doesn't return as "
                     "other functions do; use a uprobe",
                     binary->point->name);
    if (binary->has_exceptions && !binary->point->is_unsafe)
        return UNFIT(binary,
                     "handles exceptions (it has .gcc_except_table), and one that is thrown "
                     "through a return probe aborts the program; if none ever passes through "
                     "'%s', add 'unsafe: true' to the entry",
                     binary->point->name);
    return 0;
}

// Where the file has the byte that is loaded at this address with this permission.
static bool find_offset(const Binary *binary, uint64_t address, unsigned permission,
                        uint64_t *offset) {
    GElf_Phdr segment;
    for (int i = 0; i < binary->header.e_phnum && gelf_getphdr(binary->elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && segment.p_flags & permission &&
            address >= segment.p_vaddr && address - segment.p_vaddr < segment.p_filesz) {
            *offset = address - segment.p_vaddr + segment.p_offset;
            return true;
        }
    }
    return false;
}

static int add_site(Binary *binary, Place place) {
    uint64_t shift = place.base && binary->usdt_base ? binary->usdt_base - place.base : 0;
    uint64_t offset = 0;
    uint64_t semaphore = 0;
    if (!find_offset(binary, place.code + shift, PF_X, &offset))
        return UNFIT(binary, "has no code for '%s'; name the program, not its debug file",
                     binary->point->name);
    if (place.semaphore && (!find_offset(binary, place.semaphore + shift, PF_W, &semaphore) ||
                            semaphore > UINT32_MAX || semaphore % sizeof(uint16_t) != 0))
        return UNFIT(binary,
                     "keeps the semaphore of '%s' where the kernel can't raise it; build "
                     "it with the semaphore in the section .probes",
                     binary->point->name);
    binary->sites->items[binary->sites->count++] = (Site){offset, (uint32_t)semaphore};
    return 0;
}

int binary_find_sites(int fd, const ProbePoint *point, Sites *sites, Error *error) {
    // The probe's text ends with PROVIDER:NAME.
    size_t provider_length = point->provider ? strlen(point->provider) + 1 : 0;
    const char *wanted = point->text + strlen(point->text) - strlen(point->name) - provider_length;
    *sites = (Sites){.nearest.typed = wanted};
    CLEANUP(close_binary) Binary binary = {point, sites, .error = error};
    TRY(open_binary(&binary, fd));
    TRY(search_sections(&binary));
    if (binary.place_count == 0 && point->provider)
        return FAIL(error, -ENOENT, "%s has no USDT probe '%s'; 'readelf -n' lists those it has",
                    point->path, wanted);
    if (point->is_return && (binary.place_count > 0 || binary.is_go))
        TRY(check_return(&binary));
    if (binary.place_count == 0)
        return FAIL(error, -ENOENT,
                    "%s has no function '%s'; 'readelf -Ws' lists those it has. If the function is "
                    "in a library, name that; if it is stripped or inlined, probe another",
                    point->path, wanted);
    for (size_t i = 0; i < binary.place_count; i++)
        TRY(add_site(&binary, binary.places[i]));
    return 0;
}
