#include "collectors/helper/elf_file.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"
#include "collectors/helper/budget.h"

enum { MAX_NOTE_BYTES = 4096, MAX_SECTION_NAME_BYTES = 1 << 20 };

static bool has_bytes(const ElfFile *file, uint64_t offset, uint64_t size) {
    return offset <= file->size && size <= file->size - offset;
}

int elf_file_read(const ElfFile *file, uint64_t offset, uint64_t size, void *into) {
    if (!has_bytes(file, offset, size))
        return -EBADMSG;
    const char *bytes = file->bytes ? file->bytes + offset : NULL;
    for (const struct KeptPart *part = file->kept; part < file->kept + file->kept_count; part++)
        if (offset >= part->offset && offset + size <= part->offset + part->size)
            bytes = part->bytes + (offset - part->offset);
    if (bytes) {
        memcpy(into, bytes, size);
        return 0;
    }
    if (file->fd < 0)
        return -EBADF;
    return pread(file->fd, into, size, (off_t)offset) == (ssize_t)size ? 0 : -EBADMSG;
}

int elf_file_read_text(const ElfFile *file, uint64_t offset, uint64_t end, char *text,
                       size_t size) {
    if (offset >= end)
        return -EBADMSG;
    size_t length = MIN(end - offset, size - 1);
    text[length] = '\0';
    return elf_file_read(file, offset, length, text);
}

void elf_file_keep(ElfFile *file, uint64_t offset, uint64_t size) {
    struct KeptPart part = {.offset = offset, .size = size};
    if (file->kept_count < MAX_KEPT_PARTS && elf_file_load(file, offset, size, &part.bytes) == 0)
        file->kept[file->kept_count++] = part;
    else
        free(part.bytes);
}

int elf_file_load(const ElfFile *file, uint64_t offset, uint64_t size, char **bytes) {
    if (!has_bytes(file, offset, size))
        return -EBADMSG;
    if (!budget_make_room(size) || !(*bytes = malloc(size + 1)))
        return -ENOMEM;
    (*bytes)[size] = '\0';
    return elf_file_read(file, offset, size, *bytes);
}

Elf_Scn *elf_file_find(const ElfFile *file, const char *name, GElf_Shdr *header) {
    // libelf would read, or inflate, a table of names of any size.
    size_t names = file->header.e_shstrndx;
    if (!gelf_getshdr(elf_getscn(file->elf, names), header) ||
        header->sh_size > MAX_SECTION_NAME_BYTES || header->sh_flags & SHF_COMPRESSED)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
            text_equal(elf_strptr(file->elf, names, header->sh_name), name))
            return section;
    return NULL;
}

static GElf_Sym symbol_at(const ElfFile *file, const void *symbols, size_t index) {
    if (file->is_64_bit)
        return ((const Elf64_Sym *)symbols)[index];
    const Elf32_Sym *narrow = (const Elf32_Sym *)symbols + index;
    return (GElf_Sym){.st_name = narrow->st_name,
                      .st_info = narrow->st_info,
                      .st_shndx = narrow->st_shndx,
                      .st_value = narrow->st_value,
                      .st_size = narrow->st_size};
}

// In pieces, since libelf would keep the whole table, and most of it is of no use here.
int elf_file_each_function(const ElfFile *file, const GElf_Shdr *table, char **names,
                           FunctionVisitor *visit, void *data) {
    GElf_Shdr strings;
    if (!gelf_getshdr(elf_getscn(file->elf, table->sh_link), &strings) ||
        strings.sh_type != SHT_STRTAB || (strings.sh_flags | table->sh_flags) & SHF_COMPRESSED)
        return -EBADMSG;
    TRY(elf_file_load(file, strings.sh_offset, strings.sh_size, names));
    Elf64_Sym piece[512];
    size_t width = file->is_64_bit ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    uint64_t count = table->sh_size / width;
    for (uint64_t done = 0; done < count; done += ARRAY_SIZE(piece)) {
        size_t length = MIN(count - done, ARRAY_SIZE(piece));
        TRY(elf_file_read(file, table->sh_offset + done * width, length * width, piece));
        for (size_t i = 0; i < length; i++) {
            GElf_Sym symbol = symbol_at(file, piece, i);
            int type = GELF_ST_TYPE(symbol.st_info);
            if ((type == STT_FUNC || type == STT_GNU_IFUNC) && symbol.st_shndx != SHN_UNDEF &&
                symbol.st_name < strings.sh_size)
                TRY(visit(data, &symbol, *names + symbol.st_name));
        }
    }
    return 0;
}

int elf_file_each_note(const ElfFile *file, uint64_t offset, uint64_t size, NoteKind kind,
                       NoteVisitor *visit, void *data) {
    CLEANUP(free_bytes) char *bytes = NULL;
    TRY(elf_file_load(file, offset, size, &bytes));
    for (uint64_t next = 0; next + sizeof(GElf_Nhdr) <= size;) {
        const GElf_Nhdr *note = (const GElf_Nhdr *)(bytes + next);
        uint64_t content =
            next + sizeof *note + roundup((uint64_t)note->n_namesz, sizeof(Elf64_Word));
        if (content + note->n_descsz > size)
            return -EBADMSG;
        if (note->n_type == kind.type && text_equal((const char *)(note + 1), kind.owner))
            TRY(visit(data, bytes + content, note->n_descsz));
        next = content + roundup((uint64_t)note->n_descsz, sizeof(Elf64_Word));
    }
    return 0;
}

static int take_build_id(void *data, const char *id, size_t size) {
    ElfFile *file = data;
    if (size > BUILD_ID_TEXT_SIZE / 2)
        return 0;
    for (size_t i = 0; i < size; i++)
        snprintf(file->build_id + 2 * i, 3, "%02x", (unsigned char)id[i]);
    return 0;
}

static void search_for_build_id(ElfFile *file, uint64_t offset, uint64_t size) {
    NoteKind kind = {.owner = "GNU", .type = NT_GNU_BUILD_ID};
    if (size <= MAX_NOTE_BYTES)
        elf_file_each_note(file, offset, size, kind, take_build_id, file);
}

static void find_build_id(ElfFile *file) {
    GElf_Shdr section;
    if (elf_file_find(file, ".note.gnu.build-id", &section))
        search_for_build_id(file, section.sh_offset, section.sh_size);
    GElf_Phdr segment;
    for (int i = 0; i < MIN(file->header.e_phnum, 64) && !file->build_id[0]; i++)
        if (gelf_getphdr(file->elf, i, &segment) && segment.p_type == PT_NOTE)
            search_for_build_id(file, segment.p_offset, segment.p_filesz);
}

static bool runs_here(const ElfFile *file, unsigned machine) {
#ifdef __x86_64__
    return machine == EM_X86_64 || (machine == EM_386 && !file->is_64_bit);
#else
    return machine == EM_AARCH64 && file->is_64_bit;
#endif
}

// Before libelf sees the file.
static int check_header(ElfFile *file) {
    union {
        Elf32_Ehdr narrow;
        Elf64_Ehdr wide;
    } start;
    if (elf_file_read(file, 0, sizeof start, &start) < 0 ||
        memcmp(start.wide.e_ident, ELFMAG, SELFMAG) != 0)
        return -ENOEXEC;
    file->is_64_bit = start.wide.e_ident[EI_CLASS] == ELFCLASS64;
    if (start.wide.e_ident[EI_DATA] != ELFDATA2LSB || !runs_here(file, start.wide.e_machine))
        return -ENOTSUP;
    uint64_t sections_at = file->is_64_bit ? start.wide.e_shoff : start.narrow.e_shoff;
    unsigned sections = file->is_64_bit ? start.wide.e_shnum : start.narrow.e_shnum;
    unsigned segments = file->is_64_bit ? start.wide.e_phnum : start.narrow.e_phnum;
    // These stand for a count of up to four billion elsewhere, for which libelf sets memory aside.
    if ((sections == 0 && sections_at != 0) || segments == PN_XNUM)
        return -EBADMSG;
    // In memory, libelf uses the tables where they lie.
    return file->fd < 0 && sections_at % 8 != 0 ? -EBADMSG : 0;
}

int elf_file_open(ElfFile *file, int fd, char *bytes, uint64_t size) {
    *file = (ElfFile){.fd = fd, .bytes = bytes, .size = size};
    TRY(check_header(file));
    elf_version(EV_CURRENT);
    errno = 0;
    file->elf = fd >= 0 ? elf_begin(fd, ELF_C_READ, NULL) : elf_memory(bytes, size);
    if (!file->elf || !gelf_getehdr(file->elf, &file->header))
        return errno == ENOMEM ? -ENOMEM : -EBADMSG;
    find_build_id(file); // which has libelf load the headers
    return errno == ENOMEM ? -ENOMEM : 0;
}

void elf_file_forget_headers(ElfFile *file) {
    elf_end(file->elf);
    file->elf = NULL;
}

void elf_file_close(ElfFile *file) {
    elf_file_forget_headers(file);
    while (file->kept_count > 0)
        free(file->kept[--file->kept_count].bytes);
}
