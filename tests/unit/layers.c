// Includes point one way, and each wrapped library has one user.
#include <glob.h>

#include "support/process.h"

// From the top down. A file belongs to the longest of these that its path starts with.
static const char *const layers[] = {
    "exporter/", "collectors/", "collectors/core/", "collectors/helper/", "collectors/linux/",
    "config/",   "base/"};

static const char *const only_users[][2] = {{"<microhttpd.h>", "exporter/http/"},
                                            {"<gnutls/", "exporter/http/"},
                                            {"<bpf/", "collectors/linux/bpf/"},
                                            {"<elfutils/", "collectors/helper/"},
                                            {"<libiberty/", "collectors/helper/"},
                                            {"<lzma.h>", "collectors/helper/"},
                                            {"<gelf.h>", "collectors/helper/"},
                                            {"<libelf.h>", "collectors/helper/"},
                                            {"<elf.h>", "collectors/helper/"},
                                            {"<yaml.h>", "config/"},
                                            {"<perfmon/", "collectors/linux/events/"},
                                            {"<pcre2.h>", "base/regex.c"},
                                            {"<yajl/", "base/json.c"},
                                            {"SYS_perf_event_open", "collectors/linux/perf/"}};

enum { MAX_MODULES = 400 };

// A module is a header with the source of the same name, or either one alone.
static struct {
    const char *name;
    bool has_opening;
    bool uses[MAX_MODULES];
} modules[MAX_MODULES];
static size_t module_count;

static size_t module_of(const char *path) {
    const char *name = TEXT("%.*s", (int)strlen(path) - 2, path);
    for (size_t i = 0; i < module_count; i++)
        if (text_equal(modules[i].name, name))
            return i;
    REQUIRE(module_count < MAX_MODULES);
    modules[module_count].name = name;
    return module_count++;
}

static int layer_of(const char *path) {
    int found = -1;
    for (int i = 0; i < (int)ARRAY_SIZE(layers); i++)
        if (text_after(path, layers[i]) && (found < 0 || strlen(layers[i]) > strlen(layers[found])))
            found = i;
    if (found < 0)
        FAIL_TEST("%s is in no layer; give its folder a place here and in the manual", path);
    return found;
}

// A collector is a file or a folder right in collectors/. NULL for the path of anything else.
static const char *collector_of(const char *path) {
    if (!text_equal(layers[layer_of(path)], "collectors/"))
        return NULL;
    const char *name = text_after(path, "collectors/");
    return TEXT("%.*s", (int)strcspn(name, "/."), name);
}

static void read_file(const char *path) {
    const char *text = read_text(source_file(path));
    size_t module = module_of(path);
    int layer = layer_of(path);
    modules[module].has_opening |= text_after(text, "// ") != NULL;
    for (size_t i = 0; i < ARRAY_SIZE(only_users); i++)
        if (strstr(text, only_users[i][0]) && !text_after(path, only_users[i][1]))
            FAIL_TEST("%s uses %s, which is for %s alone", path, only_users[i][0],
                      only_users[i][1]);
    while ((text = strstr(text, "#include \""))) {
        text += strlen("#include \"");
        const char *header = TEXT("%.*s", (int)strcspn(text, "\""), text);
        if (access(source_file(header), F_OK) < 0 && !strchr(header, '/'))
            continue; // made by the build
        if (layer_of(header) < layer)
            FAIL_TEST("%s includes %s, which lies above it", path, header);
        if (collector_of(path) && collector_of(header) &&
            !text_equal(collector_of(path), collector_of(header)))
            FAIL_TEST("%s includes %s; what two collectors need belongs in core/", path, header);
        if (module_of(header) != module)
            modules[module].uses[module_of(header)] = true;
    }
}

static void read_sources(void) {
    memset(modules, 0, sizeof modules);
    module_count = 0;
    glob_t found;
    REQUIRE(glob(source_file("{base,exporter,collectors,config}/{,*/,*/*/}*.[ch]"), GLOB_BRACE,
                 NULL, &found) == 0);
    assert_between(found.gl_pathc, 150, INFINITY);
    for (size_t i = 0; i < found.gl_pathc; i++)
        read_file(found.gl_pathv[i] + strlen(source_file("")));
    globfree(&found);
}

TEST(includes_point_down_and_make_no_circle) {
    read_sources();
    // Warshall's algorithm: who uses whom, by any path.
    for (size_t via = 0; via < module_count; via++)
        for (size_t from = 0; from < module_count; from++)
            for (size_t to = 0; modules[from].uses[via] && to < module_count; to++)
                modules[from].uses[to] |= modules[via].uses[to];
    for (size_t i = 0; i < module_count; i++)
        if (modules[i].uses[i])
            FAIL_TEST("%s is part of a circle of includes", modules[i].name);
}

TEST(each_module_opens_with_its_purpose) {
    read_sources();
    for (size_t i = 0; i < module_count; i++)
        if (!modules[i].has_opening)
            FAIL_TEST("%s has no opening comment", modules[i].name);
}

TEST(the_manual_lists_the_layers_in_this_order) {
    const char *page = read_text(source_file("docs/architecture.md"));
    for (size_t i = 0; i < ARRAY_SIZE(layers); i++)
        if (!(page = strstr(page, TEXT("| `%s` |", layers[i]))))
            FAIL_TEST("%s is missing or out of order", layers[i]);
}

int main(void) {
    return RUN_CASES(CASE(includes_point_down_and_make_no_circle),
                     CASE(each_module_opens_with_its_purpose),
                     CASE(the_manual_lists_the_layers_in_this_order));
}
