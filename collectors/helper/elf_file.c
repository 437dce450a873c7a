#include "collectors/helper/elf_file.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"
#include "collectors/helper/budget.h"

#ifdef __x86_64__
enum { OUR_MACHINE = EM_X86_64 };
#else
enum { OUR_MACHINE = EM_AARCH64 };
#endif

enum { MAX_NOTE_BYTES = 4096, MAX_SECTION_NAME_BYTES = 1 << 20 };

static bool has_bytes(const ElfFile *file, uint64_t offset, uint64_t size) {
    return offset <= file->size && size <= file->size - offset;
}

int elf_file_read(const ElfFile *file, uint64_t offset, uint64_t size, void *into) {
    if (!has_bytes(file, offset, size))
        return -EBADMSG;
    if (file->fd >= 0)
        return pread(file->fd, into, size, (off_t)offset) == (ssize_t)size ? 0 : -EBADMSG;
    memcpy(into, file->bytes + offset, size);
    return 0;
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

static void search_notes(ElfFile *file, uint64_t offset, uint64_t size) {
    Elf_Data *notes =
        has_bytes(file, offset, size) && size <= MAX_NOTE_BYTES
            ? elf_getdata_rawchunk(file->elf, (int64_t)offset, (size_t)size, ELF_T_NHDR)
            : NULL;
    GElf_Nhdr note;
    size_t owner_at = 0;
    size_t id_at = 0;
    for (size_t next = 0; notes && (next = gelf_getnote(notes, next, &note, &owner_at, &id_at));) {
        const unsigned char *bytes = notes->d_buf;
        if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof "GNU" ||
            memcmp(bytes + owner_at, "GNU", sizeof "GNU") != 0 ||
            note.n_descsz > BUILD_ID_TEXT_SIZE / 2)
            continue;
        for (size_t i = 0; i < note.n_descsz; i++)
            snprintf(file->build_id + 2 * i, 3, "%02x", bytes[id_at + i]);
    }
}

static void find_build_id(ElfFile *file) {
    GElf_Shdr section;
    if (elf_file_find(file, ".note.gnu.build-id", &section))
        search_notes(file, section.sh_offset, section.sh_size);
    GElf_Phdr segment;
    for (int i = 0; i < MIN(file->header.e_phnum, 64) && !file->build_id[0]; i++)
        if (gelf_getphdr(file->elf, i, &segment) && segment.p_type == PT_NOTE)
            search_notes(file, segment.p_offset, segment.p_filesz);
}

int elf_file_open(ElfFile *file, int fd, char *bytes, uint64_t size) {
    *file = (ElfFile){.fd = fd, .bytes = bytes, .size = size};
    GElf_Ehdr *header = &file->header;
    TRY(elf_file_read(file, 0, sizeof *header, header));
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
        header->e_machine != OUR_MACHINE)
        return -ENOTSUP;
    // These stand for a count of up to four billion elsewhere, for which libelf sets memory aside.
    if ((header->e_shnum == 0 && header->e_shoff != 0) || header->e_phnum == PN_XNUM)
        return -EBADMSG;
    // In memory, libelf uses the tables where they lie.
    if (header->e_shoff % 8 != 0 && fd < 0)
        return -EBADMSG;
    elf_version(EV_CURRENT);
    file->elf = fd >= 0 ? elf_begin(fd, ELF_C_READ, NULL) : elf_memory(bytes, size);
    if (!file->elf || elf_kind(file->elf) != ELF_K_ELF)
        return -EBADMSG;
    find_build_id(file);
    return 0;
}

void elf_file_close(ElfFile *file) {
    elf_end(file->elf);
    file->elf = NULL;
}
