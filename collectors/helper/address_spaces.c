#include "collectors/helper/address_spaces.h"

#include <errno.h>
#include <inttypes.h>
#include <lzma.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/dict.h"
#include "base/text.h"
#include "collectors/helper/bisect.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/opener.h"
#include "collectors/linux/perf/record.h"

#define KEEP_EXITED_NS NS_PER_SECOND
#define DOUBT_NS NS_PER_SECOND

enum { MAX_MAPPINGS = 4096 }; // past it, a process's further code is unknown

enum { OVERHEAD_BYTES = 96 };

static Dict spaces; // by pid, in the order of their last samples
static size_t limit_bytes = SIZE_MAX;
static size_t added_bytes; // since the last trim

// A trim visits every mapping, so a flood of forks mustn't bring one for each.
static void trim_if_due(void) {
    if (added_bytes > limit_bytes / 8)
        spaces_trim();
}

static AddressSpace *find(uint32_t pid) {
    return dict_get(&spaces, &pid, sizeof pid);
}

static void clear(AddressSpace *space, uint64_t known_since_ns) {
    while (space->count > 0)
        file_release(space->mappings[--space->count].file);
    free(space->mappings);
    space->mappings = NULL;
    perf_map_free(&space->perf_map);
    space->known_since_ns = known_since_ns;
    space->exited_ns = space->perf_map_ns = 0;
    space->program_start = space->program_end = space->owner = 0;
    space->awaits_program = false;
}

static void drop(AddressSpace *space) {
    clear(space, 0);
    dict_remove(&spaces, space);
}

static AddressSpace *find_or_add(uint32_t pid) {
    AddressSpace *space = find(pid);
    // The kernel gives 0 outside our pid namespace, and -1 at the very end of an exit.
    if (space || pid == 0 || pid == UINT32_MAX)
        return space;
    space = dict_put(&spaces, &pid, sizeof pid, sizeof *space);
    if (space)
        space->pid = pid;
    added_bytes += sizeof *space + OVERHEAD_BYTES;
    return space;
}

// The index of the first mapping that ends after the address.
static size_t first_after(const AddressSpace *space, uint64_t address) {
    return COUNT_BEFORE(i, space->count, space->mappings[i].end <= address);
}

// Takes over the file. When memory runs out, it no longer knows what is mapped.
static void add_mapping(AddressSpace *space, Mapping added) {
    Mapping *items =
        added.file ? reallocarray(space->mappings, space->count + 2, sizeof *items) : NULL;
    if (!items) {
        file_release(added.file);
        clear(space, 0);
        return;
    }
    space->mappings = items;
    added_bytes += sizeof added + sizeof(MappedFile) + added.file->name_size;
    size_t first = first_after(space, added.start);
    size_t end = first;
    while (end < space->count && items[end].start < added.end)
        end++;

    Mapping pieces[3];
    size_t count = 0;
    if (first < end && items[first].start < added.start) {
        pieces[count] = items[first];
        pieces[count++].end = added.start;
    }
    if (space->count < MAX_MAPPINGS)
        pieces[count++] = added;
    if (first < end && items[end - 1].end > added.end && space->count < MAX_MAPPINGS) {
        pieces[count] = items[end - 1];
        pieces[count].offset += added.end - pieces[count].start;
        pieces[count++].start = added.end;
    }
    for (size_t i = 0; i < count; i++)
        pieces[i].file->users++;
    for (size_t i = first; i < end; i++)
        file_release(items[i].file);
    file_release(added.file);
    memmove(items + first + count, items + end, (space->count - end) * sizeof *items);
    memcpy(items + first, pieces, count * sizeof *items);
    space->count += count - (end - first);
}

static void follow_mapping(const struct perf_event_header *header, uint64_t time_ns) {
    const struct {
        struct perf_event_header header;
        uint32_t pid, tid;
        uint64_t start, size, offset;
        uint32_t major, minor;
        uint64_t inode, generation;
        uint32_t protection, flags;
        char path[];
    } *record = (const void *)header;
    if (header->size <= sizeof *record ||
        !memchr(record->path, '\0', header->size - sizeof *record) ||
        record->start + record->size <= record->start)
        return;
    AddressSpace *space = find(record->pid);
    if (!space || !space->known_since_ns || space->known_since_ns > time_ns)
        return;
    Mapping mapping = {
        .start = record->start, .end = record->start + record->size, .offset = record->offset};
    mapping.file =
        file_new(makedev(record->major, record->minor), record->inode, record->path, time_ns);
    bool is_memory = mapping.file && !mapping.file->name->path[0];
    if (space->awaits_program && !is_memory) {
        space->awaits_program = false;
        space->program_start = mapping.start;
        space->program_end = mapping.end;
    }
    // node and PHP can copy their own code into huge pages at the same address. A library may have
    // been unloaded unseen, but never the program.
    if (is_memory && mapping.start >= space->program_start && mapping.start < space->program_end)
        file_release(mapping.file);
    else
        add_mapping(space, mapping);
}

static void follow_fork(AddressSpace *child, uint32_t parent_pid, uint64_t time_ns) {
    const AddressSpace *parent = find(parent_pid);
    clear(child, 0);
    if (!parent || !parent->known_since_ns || parent->known_since_ns > time_ns ||
        !(child->mappings = calloc(parent->count + 1, sizeof(Mapping))))
        return;
    for (; child->count < parent->count; child->count++) {
        child->mappings[child->count] = parent->mappings[child->count];
        child->mappings[child->count].file->users++;
    }
    child->known_since_ns = time_ns;
    child->program_start = parent->program_start;
    child->program_end = parent->program_end;
    added_bytes += child->count * sizeof(Mapping);
}

void spaces_follow(const struct perf_event_header *record) {
    trim_if_due();
    size_t count = record_word_count(record);
    if (count < 2 + RECORD_BASIC_WORDS)
        return;
    uint64_t time_ns = record_words(record)[count - 2];
    uint32_t ids[4]; // pid, parent pid, tid, parent tid; or pid, tid for an exec
    memcpy(ids, record_words(record), sizeof ids);
    if (record->type == PERF_RECORD_MMAP2) {
        follow_mapping(record, time_ns);
        return;
    }
    bool is_exec = record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC;
    bool is_fork = record->type == PERF_RECORD_FORK && ids[0] != ids[1];
    bool is_exit = record->type == PERF_RECORD_EXIT && ids[0] == ids[2];
    AddressSpace *space = is_exec || is_fork || is_exit ? find_or_add(ids[0]) : NULL;
    if (space && is_fork)
        space->parent_pid = ids[1];
    if (space && is_exit)
        space->exited_ns = time_ns;
    if (!space || space->known_since_ns > time_ns)
        return;
    if (is_fork)
        follow_fork(space, ids[1], time_ns);
    if (is_exec) {
        clear(space, time_ns);
        space->awaits_program = true;
    }
}

static bool maps_next(FILE *maps, MapsLine *line) {
    while (fgets(line->text, sizeof line->text, maps)) {
        char permissions[5] = "";
        int path_at = 0;
        line->text[strcspn(line->text, "\n")] = '\0';
        int fields =
            sscanf(line->text, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
                   &line->start, &line->end, permissions, &line->offset, &line->major, &line->minor,
                   &line->inode, &path_at);
        line->path = line->text + path_at;
        line->is_code = permissions[2] == 'x';
        if (fields == 7 && line->start < line->end)
            return true;
    }
    return false;
}

bool maps_next_code(FILE *maps, MapsLine *line) {
    while (maps_next(maps, line))
        if (line->is_code)
            return true;
    return false;
}

// Most processes map the same few libraries, so those of one scan share them. `shared` has a
// pointer to each file, by its name.
static void share(Dict *shared, MappedFile **file) {
    MappedFile **known = dict_get(shared, (*file)->name, (*file)->name_size);
    if (known) {
        file_release(*file);
        *file = *known;
    } else {
        known = dict_put(shared, (*file)->name, (*file)->name_size, sizeof(MappedFile *));
        if (!known)
            return;
        *known = *file;
    }
    (*file)->users++;
}

static uint64_t ban_id_of(const AddressSpace *space, OpenKind kind) {
    return ~((uint64_t)kind << 32 | space->pid);
}

static Mapping mapping_of(const MapsLine *line, uint64_t time_ns) {
    return (Mapping){
        .start = line->start,
        .end = line->end,
        .offset = line->offset,
        .file = file_new(makedev(line->major, line->minor), line->inode, line->path, time_ns)};
}

// Code in plain memory that fills a gap in a file's image is that file's, copied into huge pages.
// Its offset follows from the code next to it, or else from both neighbours if they agree.
static bool fills_gap(const MapsLine *before, const Mapping *gap, const MapsLine *after,
                      uint64_t *offset) {
    if (!before->inode || before->inode != after->inode || before->major != after->major ||
        before->minor != after->minor || before->end != gap->start || after->start != gap->end)
        return false;
    uint64_t by_before = before->offset + (gap->start - before->start);
    uint64_t by_after = after->offset - (after->start - gap->start);
    *offset = before->is_code ? by_before : by_after;
    return before->is_code || after->is_code || by_before == by_after;
}

// Through any of its threads, since the first may have ended. The caller has checked for a ban.
static void read_maps(AddressSpace *space, uint32_t tid, Dict *shared) {
    CLEANUP(close_fd) int fd = opener_open(OPEN_MAPS, tid, "");
    CLEANUP(close_file) FILE *maps = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (fd == -ENOENT || fd == -ESRCH)
        space->exited_ns = space->known_since_ns;
    if (!maps)
        return;
    take_fd(&fd);
    MapsLine lines[3] = {0}; // the last three, in turn
    Mapping memory = {0};    // if the line before was code without a file
    for (size_t i = 0; space->known_since_ns && maps_next(maps, &lines[i % 3]); i++) {
        const MapsLine *line = &lines[i % 3];
        if (fills_gap(&lines[(i + 1) % 3], &memory, line, &memory.offset)) {
            memory.file = mapping_of(line, space->known_since_ns).file;
            add_mapping(space, memory);
        }
        memory = (Mapping){0};
        if (!line->is_code)
            continue;
        Mapping mapping = mapping_of(line, space->known_since_ns);
        if (mapping.file && !mapping.file->name->path[0])
            memory = mapping;
        if (shared && mapping.file)
            share(shared, &mapping.file);
        add_mapping(space, mapping);
    }
}

static void look_up(AddressSpace *space, uint32_t tid, Dict *shared) {
    uint64_t exited_ns = space->exited_ns;
    clear(space, kernel_monotonic_ns());
    space->exited_ns = exited_ns;
    if (file_bans_begin_read(ban_id_of(space, OPEN_MAPS)) < 0)
        return;
    read_maps(space, space->pid, shared);
    if (space->count == 0 && tid != space->pid) {
        read_maps(space, tid, shared);
        if (space->count > 0)
            space->exited_ns = 0;
    }
    file_bans_end_read();
}

void spaces_scan(uint64_t deadline_ns) {
    CLEANUP(close_fd) int fd = opener_open(OPEN_PROCESS_LIST, 0, "");
    CLEANUP(close_dir) DIR *list = fd >= 0 ? fdopendir(fd) : NULL;
    if (!list)
        return;
    take_fd(&fd);
    CLEANUP(dict_clear) Dict shared = {0};
    for (const struct dirent *entry; (entry = readdir(list)) && monotonic_ns() < deadline_ns;) {
        AddressSpace *space = find_or_add((uint32_t)strtoul(entry->d_name, NULL, 10));
        if (space && !space->known_since_ns)
            look_up(space, space->pid, &shared);
        trim_if_due();
    }
    for (MappedFile **file = dict_oldest(&shared); file; file = dict_next(file))
        file_release(*file);
}

void spaces_forget(void) {
    while (dict_count(&spaces) > 0)
        drop(dict_oldest(&spaces));
}

static size_t bytes_of(const AddressSpace *space) {
    size_t bytes = sizeof *space + OVERHEAD_BYTES + perf_map_bytes(&space->perf_map);
    for (const Mapping *mapping = space->mappings;
         mapping && mapping < space->mappings + space->count; mapping++)
        bytes += sizeof *mapping +
                 (sizeof(MappedFile) + mapping->file->name_size) / mapping->file->users;
    return bytes;
}

// Those that have ended are all of one owner.
static uint32_t owner_of(AddressSpace *space) {
    if (space->owner)
        return space->owner;
    uint8_t cgroups[4096];
    CLEANUP(close_fd) int fd = opener_open(OPEN_CGROUPS, space->pid, "");
    ssize_t length = fd >= 0 ? read(fd, cgroups, sizeof cgroups) : 0;
    space->owner = lzma_crc32(cgroups, (size_t)MAX(length, 0), 0) | 1;
    return space->owner;
}

static size_t sum_if_capped(const Dict *owners, size_t most) {
    size_t sum = 0;
    for (const size_t *bytes = dict_oldest(owners); bytes; bytes = dict_next(bytes))
        sum += MIN(*bytes, most);
    return sum;
}

// The most that each owner may keep, so that all fit in `room`.
static size_t fair_share(const Dict *owners, size_t room) {
    return COUNT_BEFORE(most, room, sum_if_capped(owners, most + 1) <= room);
}

void spaces_set_limit(size_t bytes) {
    limit_bytes = bytes;
}

void spaces_trim(void) {
    added_bytes = 0;
    size_t total = 0;
    for (const AddressSpace *space = dict_oldest(&spaces); space; space = dict_next(space))
        total += bytes_of(space);
    if (total <= limit_bytes)
        return;
    CLEANUP(dict_clear) Dict owners = {0}; // the bytes of each
    for (AddressSpace *space = dict_oldest(&spaces); space; space = dict_next(space)) {
        uint32_t owner = owner_of(space);
        size_t *bytes = dict_get(&owners, &owner, sizeof owner)
                            ?: dict_put(&owners, &owner, sizeof owner, sizeof *bytes);
        if (bytes)
            *bytes += bytes_of(space);
    }
    size_t most = fair_share(&owners, limit_bytes - limit_bytes / 8);
    for (AddressSpace *space = dict_oldest(&spaces), *next; space; space = next) {
        next = dict_next(space);
        size_t *bytes = dict_get(&owners, &space->owner, sizeof space->owner);
        if (bytes && *bytes <= most)
            continue;
        if (bytes)
            *bytes -= MIN(*bytes, bytes_of(space));
        drop(space);
    }
}

void spaces_sweep(uint64_t time_ns) {
    for (AddressSpace *space = dict_oldest(&spaces), *next; space; space = next) {
        next = dict_next(space);
        if (space->exited_ns && space->exited_ns + KEEP_EXITED_NS < time_ns)
            drop(space);
    }
}

AddressSpace *spaces_find(const SampleMessage *sample) {
    trim_if_due();
    AddressSpace *space = find_or_add(sample->pid);
    if (!space)
        return NULL;
    dict_touch(&spaces, space);
    // Its first thread has ended, and others go on.
    if (space->exited_ns)
        space->exited_ns = MAX(space->exited_ns, sample->time_ns);
    if (!space->known_since_ns)
        look_up(space, sample->tid, NULL);
    return space->known_since_ns && space->known_since_ns <= sample->time_ns ? space : NULL;
}

void space_doubt(AddressSpace *space, const SampleMessage *sample) {
    if (sample->time_ns > space->known_since_ns + DOUBT_NS)
        look_up(space, sample->tid, NULL);
}

const Mapping *space_mapping_at(const AddressSpace *space, uint64_t address) {
    size_t index = first_after(space, address);
    if (index == space->count || address < space->mappings[index].start)
        return NULL;
    return &space->mappings[index];
}

const Code *space_code_at(const AddressSpace *space, const SampleMessage *sample,
                          const Mapping *mapping, uint64_t pc, bool is_interrupted) {
    const MappedFile *file = mapping->file;
    const Code *code = file_known_code(mapping, pc, is_interrupted);
    if (code || !file->name->path[0])
        return code;
    uint64_t now_ns = monotonic_ns();
    if (file->error == -ENOEXEC && now_ns < file->retry_ns)
        return NULL;
    Relatives relatives = {.pids = {space->pid, sample->tid}, .count = OWN_RELATIVES};
    for (const AddressSpace *relative = space;
         relative && relative->parent_pid && relatives.count < MAX_RELATIVES - 1;
         relative = find(relative->parent_pid))
        relatives.pids[relatives.count++] = relative->parent_pid;
    relatives.pids[relatives.count++] = 1; // the host's root, if we are in a container
    return file_read_code(mapping, pc, is_interrupted, &relatives, now_ns);
}

const JitFunction *space_jit_function(AddressSpace *space, const SampleMessage *sample,
                                      uint64_t address) {
    PerfMap *map = &space->perf_map;
    const JitFunction *function = perf_map_known(map, address);
    if (function && space->perf_map_ns >= sample->time_ns)
        return function->name ? function : NULL;
    if (file_bans_begin_read(ban_id_of(space, OPEN_PERF_MAP)) < 0)
        return NULL;
    space->perf_map_ns = kernel_monotonic_ns();
    CLEANUP(close_fd) int fd = opener_open(OPEN_PERF_MAP, space->pid, "");
    if (fd < 0 && sample->tid != space->pid)
        fd = opener_open(OPEN_PERF_MAP, sample->tid, "");
    size_t bytes = perf_map_bytes(map);
    if (fd >= 0)
        function = perf_map_update(map, fd) == 0 ? perf_map_search(map, fd, address) : NULL;
    if (perf_map_bytes(map) > bytes)
        added_bytes += perf_map_bytes(map) - bytes;
    file_bans_end_read();
    return function && function->name ? function : NULL;
}
