#include "collectors/helper/reader.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/nearest.h"
#include "base/passing.h"
#include "base/text.h"
#include "collectors/helper/address_spaces.h"
#include "collectors/helper/budget.h"
#include "collectors/helper/go_table.h"

typedef struct {
    const SiteQuery *query;
    Sites *sites;
    Error *error;
    ElfFile *file;
    Nearest nearest;
    uint64_t usdt_base; // the address of .stapsdt.base, or 0
    bool is_go;
    bool is_at_entry; // of the program
} SiteSearch;

#define UNFIT(search, ...) FAIL((search)->error, -EINVAL, __VA_ARGS__)

static bool has_section(const SiteSearch *search, const char *name) {
    GElf_Shdr header;
    return elf_file_find(search->file, name, &header) != NULL;
}

// Where the file has the byte that is loaded at this address with this permission.
static bool find_offset(const ElfFile *file, uint64_t address, unsigned permission,
                        uint64_t *offset) {
    GElf_Phdr segment;
    for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && segment.p_flags & permission &&
            address >= segment.p_vaddr && address - segment.p_vaddr < segment.p_filesz) {
            *offset = address - segment.p_vaddr + segment.p_offset;
            return *offset < file->size;
        }
    }
    return false;
}

// The kernel raises a semaphore in the first writable mapping that has its page of the file. lld
// packs segments closely, so that can be the one before, whose copy the program never reads.
static bool is_in_earlier_mapping(const ElfFile *file, uint64_t address, uint64_t offset) {
    uint64_t page_size = (uint64_t)getpagesize();
    uint64_t page = offset / page_size;
    GElf_Phdr segment;
    for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W) || segment.p_filesz == 0)
            continue;
        bool has_page = segment.p_offset / page_size <= page &&
                        page <= (segment.p_offset + segment.p_filesz - 1) / page_size;
        if (has_page)
            return offset - segment.p_offset + segment.p_vaddr != address;
    }
    return false;
}

// Takes the addresses that the file was linked for.
static int add_site(SiteSearch *search, uint64_t code_address, uint64_t semaphore_address) {
    const char *name = search->query->name;
    Sites *sites = search->sites;
    uint64_t offset = 0;
    uint64_t semaphore = 0;
    if (!find_offset(search->file, code_address, PF_X, &offset))
        return UNFIT(search, "has no code for '%s'; name the program, not its debug file", name);
    if (semaphore_address && (!find_offset(search->file, semaphore_address, PF_W, &semaphore) ||
                              semaphore > UINT32_MAX || semaphore % sizeof(uint16_t) != 0))
        return UNFIT(search,
                     "keeps the semaphore of '%s' where the kernel can't raise it; build "
                     "it with the semaphore in the section .probes",
                     name);
    if (semaphore_address && is_in_earlier_mapping(search->file, semaphore_address, semaphore))
        return UNFIT(search,
                     "has the semaphore of '%s' in a page that it maps twice, and the kernel would "
                     "raise the wrong copy; link it with -Wl,-z,separate-loadable-segments",
                     name);
    for (size_t i = 0; i < sites->count; i++)
        if (sites->items[i].offset == offset)
            return 0;
    if (sites->count == MAX_SITES)
        return UNFIT(search, "has '%s' in more than %d places; probe something else", name,
                     MAX_SITES);
    sites->items[sites->count++] = (Site){.offset = offset, .semaphore = (uint32_t)semaphore};
    search->is_at_entry |= code_address == search->file->header.e_entry;
    return 0;
}

// The shortest symbol that holds the name is most likely its mangled or qualified form.
static void offer_function(SiteSearch *search, const char *name) {
    char *best = search->nearest.name;
    size_t limit = best[0] ? strlen(best) : sizeof search->nearest.name;
    size_t length = strnlen(name, limit);
    if (length < limit && strstr(name, search->query->name))
        memcpy(best, name, length + 1);
}

// What a symbol is to the function that is sought.
typedef enum {
    UNRELATED,
    WHOLE, // the function, or a copy that the compiler made for some of its callers
    PART,  // its tail, which gcc split off so that callers can inline the head
} Kinship;

// Compilers append words and numbers, as in f.part.0.constprop.1.
static Kinship kinship_of(const char *symbol, const char *function) {
    static const char *const copies[] = {"constprop", "isra",   "lto_priv", "specialized",
                                         "llvm",      "__uniq", NULL};
    Kinship kinship = WHOLE;
    const char *rest = text_after(symbol, function);
    while (rest && rest[0] == '.') {
        char word[16] = "";
        size_t length = strcspn(rest + 1, ".@");
        memcpy(word, rest + 1, MIN(length, sizeof word - 1));
        bool is_number = length > 0 && strspn(rest + 1, "0123456789") == length;
        bool follows_a_word = rest > symbol + strlen(function);
        if (text_equal(word, "part"))
            kinship = PART;
        else if (text_index(word, copies) < 0 && !(is_number && follows_a_word))
            return UNRELATED; // such as f.cold, which no call enters
        rest += 1 + length;
    }
    return rest && (rest[0] == '\0' || rest[0] == '@') ? kinship : UNRELATED;
}

static int take_function(void *data, const GElf_Sym *symbol, const char *name) {
    SiteSearch *search = data;
    search->is_go |= text_equal(name, "runtime.morestack");
    const char *sought = search->query->name;
    // To Go, main.f.part is a method.
    Kinship kinship =
        search->is_go && strcmp(name, sought) != 0 ? UNRELATED : kinship_of(name, sought);
    if (kinship == UNRELATED) {
        offer_function(search, name);
        return 0;
    }
    if (kinship == PART)
        return UNFIT(search,
                     "has '%s' split in two, and callers that inlined its start would be missed; "
                     "probe '%s' for the calls that get past that, or build with "
                     "-fno-partial-inlining",
                     sought, name);
    if (GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
        return UNFIT(search,
                     "picks one of several functions for '%s' when a program starts (IFUNC), so "
                     "no call would be seen; probe the one that it picks, or a caller",
                     search->query->name);
    return add_site(search, symbol->st_value, 0);
}

static int search_symbols(SiteSearch *search, const char *section_name) {
    GElf_Shdr table;
    CLEANUP(free_bytes) char *names = NULL;
    if (!elf_file_find(search->file, section_name, &table))
        return 0;
    return elf_file_each_function(search->file, &table, &names, take_function, search);
}

// A stripped Go program still has the table for its own tracebacks. There a function and the
// wrapper that adapts its arguments have one name, and a call may pass through both.
static int search_go_table(SiteSearch *search) {
    CLEANUP(symbols_free) Symbols symbols = {0};
    int result = symbols_read_go(&symbols, search->file);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    for (size_t i = 0; i < symbols.count; i++) {
        const char *name = symbols.names + symbols.items[i].name;
        if (text_equal(name, search->query->name))
            TRY(add_site(search, symbols.items[i].start, 0));
        else
            offer_function(search, name);
    }
    if (search->sites->count > 1)
        return UNFIT(search,
                     "is stripped and has several functions named '%s', which may call each other; "
                     "probe a caller, or a build with symbols",
                     search->query->name);
    return 0;
}

// Three addresses, then the provider, the name and the arguments as strings.
static int take_usdt_note(void *data, const char *note, size_t size) {
    SiteSearch *search = data;
    size_t width = search->file->is_64_bit ? sizeof(uint64_t) : sizeof(uint32_t);
    if (size <= 3 * width || note[size - 1] != '\0')
        return -EBADMSG;
    const char *provider = note + 3 * width;
    const char *name = provider + strlen(provider) + 1;
    if (name == note + size)
        return -EBADMSG;
    char both[sizeof search->query->name + 1];
    size_t length = (size_t)snprintf(both, sizeof both, "%s:%s", provider, name);
    if (!text_equal(both, search->query->name)) {
        if (length < sizeof search->nearest.name)
            nearest_offer(&search->nearest, both);
        return 0;
    }
    uint64_t code = 0;
    uint64_t base = 0; // of .stapsdt.base when the note was written; a prelinker moves that section
    uint64_t semaphore = 0;
    memcpy(&code, note, width);
    memcpy(&base, note + width, width);
    memcpy(&semaphore, note + 2 * width, width);
    uint64_t shift = base && search->usdt_base ? search->usdt_base - base : 0;
    return add_site(search, code + shift, semaphore ? semaphore + shift : 0);
}

static int find_markers(SiteSearch *search) {
    NoteKind usdt = {.owner = "stapsdt", .type = 3};
    GElf_Shdr section;
    if (elf_file_find(search->file, ".stapsdt.base", &section))
        search->usdt_base = section.sh_addr;
    if (elf_file_find(search->file, ".note.stapsdt", &section))
        TRY(elf_file_each_note(search->file, section.sh_offset, section.sh_size, usdt,
                               take_usdt_note, search));
    if (search->sites->count > 0)
        return 0;
    return FAIL(search->error, -ENOENT, "has no USDT probe '%s'; 'readelf -n' lists those it has",
                search->query->name);
}

// A return probe replaces the return address on the stack, and whoever looks there is misled.
static int check_return(const SiteSearch *search) {
    // These don't return just once to where they were called from.
    static const char *const odd_ones[] = {"setjmp",     "sigsetjmp",   "vfork",
                                           "getcontext", "swapcontext", NULL};
    const char *name = search->query->name;
    if (search->is_go)
        return UNFIT(search, "is a Go program, which a return probe would kill when a stack grows; "
                             "use uprobes alone");
    if (search->is_at_entry || text_index(name + strspn(name, "_"), odd_ones) >= 0)
        return UNFIT(search,
                     "would crash from a return probe on '%s', which doesn't return as "
                     "other functions do; use a uprobe",
                     name);
    if (has_section(search, ".gcc_except_table") && !search->query->is_unsafe)
        return UNFIT(search,
                     "handles exceptions (it has .gcc_except_table), and one that is thrown "
                     "through a return probe aborts the program; if none ever passes through "
                     "'%s', add 'unsafe: true' to the entry",
                     name);
    return 0;
}

// A function of Go first compares the stack pointer with its goroutine's limit. If the stack has to
// grow, or the scheduler wants a turn, it then starts again. Returns the length of that check, or
// 0.
static size_t go_stack_check_length(const ElfFile *file, uint64_t offset) {
#ifdef __x86_64__
    static const uint8_t compare[] = {0x3b, 0x66, 0x10}; // cmp 0x10(%r14), with %rsp or %r12
    uint8_t code[32];
    if (elf_file_read(file, offset, sizeof code, code) < 0)
        return 0;
    for (size_t at = 1; at + sizeof compare + 6 < sizeof code; at++) {
        if ((code[at - 1] != 0x49 && code[at - 1] != 0x4d) ||
            memcmp(code + at, compare, sizeof compare) != 0)
            continue;
        size_t jump = at + sizeof compare; // jbe, in its short or its long form
        if (code[jump] == 0x76)
            return jump + 2;
        return code[jump] == 0x0f && code[jump + 1] == 0x86 ? jump + 6 : 0;
    }
#else
    const uint32_t load_limit = 0xf9400b80; // ldr from [x28, #16], into any register
    const uint32_t branch_if_lower_or_same = 0x54000009;
    uint32_t code[8];
    if (elf_file_read(file, offset, sizeof code, code) < 0 || (code[0] & ~0x1fU) != load_limit)
        return 0;
    for (size_t i = 1; i + 1 < ARRAY_SIZE(code); i++)
        if ((code[i] & 0xff00001f) == branch_if_lower_or_same)
            return (i + 1) * sizeof *code;
#endif
    return 0;
}

static int find_functions(SiteSearch *search) {
    search->is_go = has_section(search, ".note.go.buildid") ||
                    has_section(search, ".go.buildinfo") || has_section(search, ".gopclntab");
    TRY(search_symbols(search, ".dynsym"));
    TRY(search_symbols(search, ".symtab"));
    if (search->is_go && search->sites->count == 0)
        TRY(search_go_table(search));
    for (size_t i = 0; search->is_go && i < search->sites->count; i++) {
        Site *site = &search->sites->items[i];
        site->offset += go_stack_check_length(search->file, site->offset);
    }
    if (search->query->is_return && (search->sites->count > 0 || search->is_go))
        TRY(check_return(search));
    if (search->sites->count > 0)
        return 0;
    return FAIL(search->error, -ENOENT,
                "has no function '%s'; 'readelf -Ws' lists those it has. If the function is "
                "in a library, name that; if it is stripped or inlined, probe another",
                search->query->name);
}

static int search_file(SiteSearch *search, int fd) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -EBADMSG;
    TRY(elf_file_open(search->file, fd, NULL, (uint64_t)status.st_size));
    if (search->file->header.e_shnum == 0)
        return UNFIT(search, "has no sections to find names in; use a build that is neither packed "
                             "nor stripped of them");
    if (!elf_nextscn(search->file->elf, NULL)) // they lie beyond its end
        return -EBADMSG;
    return search->query->is_usdt ? find_markers(search) : find_functions(search);
}

int sites_find(int fd, const SiteQuery *query, Sites *sites, Error *error) {
    CLEANUP(elf_file_close) ElfFile file = {0};
    SiteSearch search = {.query = query,
                         .sites = sites,
                         .error = error,
                         .file = &file,
                         .nearest.typed = query->name};
    *sites = (Sites){0};
    int result = search_file(&search, fd);
    snprintf(sites->nearest, sizeof sites->nearest, "%s", search.nearest.name);
    switch (result) {
    case -ENOEXEC:
        return UNFIT(&search, "is no ELF program or library; if it is a script, name the program "
                              "that it runs");
    case -ENOTSUP:
        return UNFIT(&search, "is built for another kind of CPU; name the file that runs here");
    case -EBADMSG:
        return UNFIT(&search, "is damaged or cut short, or has more than 65,279 sections; install "
                              "it again, or use another build");
    case -ENOMEM:
        return FAIL(error, result,
                    "has more names or notes than fit in memory, or in %d MiB; strip those that "
                    "aren't probed",
                    MAX_SEARCH_MIB);
    default:
        return result;
    }
}

// The device in `maps` is not always the one that stat gives. Going by the inode alone at worst
// keeps a file probed for longer.
static int is_mapped(int *maps_fd, uint32_t inode) {
    CLEANUP(close_file) FILE *maps = fdopen(*maps_fd, "r");
    if (!maps)
        return last_error();
    take_fd(maps_fd);
    for (MapsLine line; maps_next_code(maps, &line);)
        if ((uint32_t)line.inode == inode)
            return 1;
    return 0;
}

void reader_serve(int socket) {
    budget_set((size_t)MAX_SEARCH_MIB << 20, NULL);
    for (;;) {
        Question question;
        ReaderAnswer answer = {0};
        CLEANUP(close_fd) int fd = -1;
        if (passing_receive(socket, &question, sizeof question, &fd) < 0)
            return;
        if (question.kind == ASK_SITES)
            answer.result = sites_find(fd, &question.query, &answer.sites, &answer.error);
        else
            answer.result = is_mapped(&fd, question.inode);
        send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
    }
}
