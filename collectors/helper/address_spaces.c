#include "collectors/helper/address_spaces.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/dict.h"
#include "base/text.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/opener.h"
#include "collectors/linux/perf/record.h"

#define KEEP_EXITED_NS NS_PER_SECOND
#define DOUBT_NS NS_PER_SECOND

enum { MAX_MAPPINGS = 4096 }; // past it, a process's further code is unknown

static Dict spaces; // by pid, in the order of their last samples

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
    return space;
}

// The index of the first mapping that ends after the address.
static size_t first_after(const AddressSpace *space, uint64_t address) {
    size_t low = 0;
    for (size_t high = space->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (space->mappings[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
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

static MappedFile *file_for(unsigned major, unsigned minor, uint64_t inode, const char *path,
                            uint64_t time_ns) {
    bool has_file = inode != 0 || text_equal(path, "[vdso]");
    return file_new(makedev(major, minor), inode, has_file ? path : "", time_ns);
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
    mapping.file = file_for(record->major, record->minor, record->inode, record->path, time_ns);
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
}

void spaces_follow(const struct perf_event_header *record) {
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
    if (is_exec)
        clear(space, time_ns);
}

bool maps_next_code(FILE *maps, MapsLine *line) {
    while (fgets(line->text, sizeof line->text, maps)) {
        char permissions[5] = "";
        int path_at = 0;
        line->text[strcspn(line->text, "\n")] = '\0';
        int fields =
            sscanf(line->text, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
                   &line->start, &line->end, permissions, &line->offset, &line->major, &line->minor,
                   &line->inode, &path_at);
        line->path = line->text + path_at;
        if (fields == 7 && permissions[2] == 'x' && line->start < line->end)
            return true;
    }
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

// Through any of its threads, since the first may have ended. The caller has checked for a ban.
static void read_maps(AddressSpace *space, uint32_t tid, Dict *shared) {
    CLEANUP(close_fd) int fd = opener_open(OPEN_MAPS, tid, "");
    CLEANUP(close_file) FILE *maps = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (fd == -ENOENT || fd == -ESRCH)
        space->exited_ns = space->known_since_ns;
    if (!maps)
        return;
    take_fd(&fd);
    for (MapsLine line; space->known_since_ns && maps_next_code(maps, &line);) {
        Mapping mapping = {.start = line.start, .end = line.end, .offset = line.offset};
        mapping.file =
            file_for(line.major, line.minor, line.inode, line.path, space->known_since_ns);
        if (shared && mapping.file)
            share(shared, &mapping.file);
        add_mapping(space, mapping);
    }
}

static void look_up(AddressSpace *space, uint32_t tid, Dict *shared) {
    uint64_t exited_ns = space->exited_ns;
    clear(space, kernel_monotonic_ns());
    space->exited_ns = exited_ns;
    if (file_bans_begin_read(ban_id_of(space, OPEN_MAPS))) {
        read_maps(space, space->pid, shared);
        if (space->count == 0 && tid != space->pid)
            read_maps(space, tid, shared);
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
    }
    for (MappedFile **file = dict_oldest(&shared); file; file = dict_next(file))
        file_release(*file);
}

bool spaces_evict(void) {
    AddressSpace *first = dict_oldest(&spaces);
    if (!first)
        return false;
    drop(first);
    return true;
}

void spaces_forget(void) {
    while (spaces_evict())
        continue;
}

void spaces_sweep(uint64_t time_ns) {
    for (AddressSpace *space = dict_oldest(&spaces), *next; space; space = next) {
        next = dict_next(space);
        if (space->exited_ns && space->exited_ns + KEEP_EXITED_NS < time_ns)
            drop(space);
    }
}

AddressSpace *spaces_find(const SampleMessage *sample) {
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

const Mapping *space_mapping_at(AddressSpace *space, uint64_t address, uint64_t now_ns) {
    size_t index = first_after(space, address);
    if (index == space->count || address < space->mappings[index].start)
        return NULL;
    const Mapping *mapping = &space->mappings[index];
    if (file_is_settled(mapping->file, now_ns))
        return mapping;
    Relatives relatives = {.pids = {space->pid}, .count = 1};
    for (const AddressSpace *relative = space;
         relative && relative->parent_pid && relatives.count < MAX_RELATIVES - 1;
         relative = find(relative->parent_pid))
        relatives.pids[relatives.count++] = relative->parent_pid;
    relatives.pids[relatives.count++] = 1; // the host's root, if we are in a container
    file_read_binary(mapping, &relatives, now_ns);
    return mapping;
}

const char *space_jit_name(AddressSpace *space, uint64_t address, uint64_t time_ns) {
    if (space->perf_map_ns < time_ns && file_bans_begin_read(ban_id_of(space, OPEN_PERF_MAP))) {
        space->perf_map_ns = kernel_monotonic_ns();
        CLEANUP(close_fd) int fd = opener_open(OPEN_PERF_MAP, space->pid, "");
        if (fd >= 0)
            perf_map_update(&space->perf_map, fd);
        file_bans_end_read();
    }
    return perf_map_find(&space->perf_map, address);
}
