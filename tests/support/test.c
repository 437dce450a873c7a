#include "support/test.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"

Arena test_arena;

typedef struct {
    void (*cleanup)(void *);
    void *data;
} Deferred;

static VECTOR(Deferred) deferred;
static char *scratch;
static bool failed_in_teardown;

void test_defer(void (*cleanup)(void *), void *data) {
    ARENA_APPEND(&test_arena, deferred, (Deferred){cleanup, data});
}

void test_fail_later(void) {
    failed_in_teardown = true;
}

int test_teardown(UNUSED void **state) {
    failed_in_teardown = false;
    while (deferred.count > 0) {
        Deferred last = deferred.items[--deferred.count];
        last.cleanup(last.data);
    }
    arena_free(&test_arena);
    return failed_in_teardown ? -1 : 0;
}

size_t count_occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *place) {
    return remove(path);
}

static void remove_scratch(UNUSED void *data) {
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    scratch = NULL;
}

const char *scratch_directory(void) {
    if (!scratch) {
        scratch = mkdtemp((char *)TEXT("/tmp/perf_event_exporter-test-XXXXXX"));
        REQUIRE(scratch && chmod(scratch, 0755) == 0);
        test_defer(remove_scratch, NULL);
    }
    return scratch;
}

const char *scratch_file(const char *name, const char *content) {
    const char *root = scratch_directory();
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        mkdir(TEXT("%s/%.*s", root, (int)(slash - name), name), 0755);
    const char *path = TEXT("%s/%s", root, name);
    const char *draft = TEXT("%s/.draft", root);
    write_text(draft, content);
    REQUIRE(rename(draft, path) == 0);
    return path;
}

const char *read_text(const char *path) {
    CLEANUP(buffer_free) Buffer content = {0};
    int result = file_read(path, SIZE_MAX - 1, &content);
    if (result < 0)
        FAIL_TEST("can't read %s: %s", path, strerror(-result));
    return arena_text(&test_arena, buffer_string(&content), content.length);
}

void write_text(const char *path, const char *content) {
    CLEANUP(close_fd) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || write(fd, content, strlen(content)) < 0)
        FAIL_TEST("can't write %s: %s", path, strerror(errno));
}

// splitmix64
uint64_t test_random(uint64_t *seed) {
    uint64_t value = *seed += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}
