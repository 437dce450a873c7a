#include "collectors/linux/host/cpu_model.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/regex.h"
#include "base/text.h"

#define MIDR_REVISION_BITS UINT64_C(0xf0000f)

// What the id is made of.
typedef struct {
    char vendor[16];
    unsigned long family, model, stepping;
    unsigned long implementer, variant, part, revision;
} IdParts;

// The value of a "key<tabs>: value" line, or NULL if the line has another key.
static const char *value_of(const char *line, const char *key) {
    const char *rest = text_after(line, key);
    if (!rest || *(rest += strspn(rest, " \t")) != ':')
        return NULL;
    return rest + 1 + strspn(rest + 1, " ");
}

static const char *short_vendor(const char *vendor_id) {
    if (text_equal(vendor_id, "GenuineIntel"))
        return "intel";
    return text_equal(vendor_id, "AuthenticAMD") ? "amd" : vendor_id;
}

static void take_line(CpuModel *cpu, const char *line) {
    const char *value = NULL;
    if ((value = value_of(line, "vendor_id"))) {
        snprintf(cpu->vendor, sizeof cpu->vendor, "%s", short_vendor(value));
    } else if ((value = value_of(line, "model name"))) {
        snprintf(cpu->model, sizeof cpu->model, "%s", value);
    } else if ((value = value_of(line, "flags"))) {
        cpu->is_virtual = strstr(value, " hypervisor");
    } else if ((value = value_of(line, "CPU implementer"))) {
        snprintf(cpu->vendor, sizeof cpu->vendor, "arm");
        snprintf(cpu->model, sizeof cpu->model, "implementer %s", value);
    } else if ((value = value_of(line, "CPU part"))) {
        size_t length = strlen(cpu->model);
        snprintf(cpu->model + length, sizeof cpu->model - length, " part %s", value);
    }
}

static void take_id_part(IdParts *parts, const char *line) {
    const struct {
        const char *key;
        unsigned long *number;
    } keys[] = {
        {"cpu family", &parts->family},     {"model", &parts->model},
        {"stepping", &parts->stepping},     {"CPU implementer", &parts->implementer},
        {"CPU variant", &parts->variant},   {"CPU part", &parts->part},
        {"CPU revision", &parts->revision},
    };
    const char *value = value_of(line, "vendor_id");
    if (value)
        snprintf(parts->vendor, sizeof parts->vendor, "%s", value);
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if ((value = value_of(line, keys[i].key)))
            *keys[i].number = strtoul(value, NULL, 0) & 0xfff;
}

static void write_id(CpuModel *cpu, const IdParts *parts) {
    if (parts->implementer)
        snprintf(cpu->id, sizeof cpu->id, "0x%016lx",
                 parts->implementer << 24 | parts->variant << 20 | 0xf0000 | parts->part << 4 |
                     parts->revision);
    else if (parts->family)
        snprintf(cpu->id, sizeof cpu->id, "%s-%lu-%lX-%lX", parts->vendor, parts->family,
                 parts->model, parts->stepping);
}

// Arm has no CPU flag for it, so go by what the firmware says of the machine.
static bool has_virtual_firmware(const HostPaths *paths) {
    static const char *const signs[][2] = {
        {"firmware/devicetree/base/compatible", "dummy-virt"},
        {"class/dmi/id/sys_vendor", "QEMU"},
        {"class/dmi/id/sys_vendor", "Amazon EC2"},
        {"class/dmi/id/product_name", "Virtual"},
        {"class/dmi/id/product_name", "Google Compute Engine"},
    };
    char text[256];
    if (file_read_value(text, sizeof text, "%s/class/dmi/id/product_name", paths->sysfs) == 0 &&
        strstr(text, ".metal"))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
        if (file_read_value(text, sizeof text, "%s/%s", paths->sysfs, signs[i][0]) == 0 &&
            strstr(text, signs[i][1]))
            return true;
    return false;
}

CpuModel cpu_model_read(const HostPaths *paths) {
    CpuModel cpu = {.vendor = "unknown", .model = "unknown"};
    IdParts parts = {0};
    char path[PATH_MAX];
    path_format(path, "%s/cpuinfo", paths->procfs);
    CLEANUP(close_file) FILE *file = fopen(path, "re");
    // The first CPU's paragraph is enough, and each further one costs the kernel time.
    for (char line[8192]; file && fgets(line, sizeof line, file) && line[0] != '\n';) {
        line[strcspn(line, "\n")] = '\0';
        take_line(&cpu, line);
        take_id_part(&parts, line);
    }
    write_id(&cpu, &parts);
    if (text_equal(cpu.vendor, "arm"))
        cpu.is_virtual = has_virtual_firmware(paths);
    return cpu;
}

int cpu_model_matches(const CpuModel *cpu, const char *pattern, Error *error) {
    uint64_t wanted = 0;
    uint64_t midr = 0;
    if (text_to_u64(pattern, &wanted) == 0)
        return text_to_u64(cpu->id, &midr) == 0 && midr >= wanted &&
               (midr & ~MIDR_REVISION_BITS) == (wanted & ~MIDR_REVISION_BITS);
    CLEANUP(buffer_free) Buffer whole = {0};
    CLEANUP(regex_free) Regex *regex = NULL;
    buffer_printf(&whole, "^(%s)(-[0-9A-F]+)?$", pattern);
    if (whole.failed)
        return FAIL_NO_MEMORY(error);
    TRY(regex_compile(buffer_string(&whole), &regex, error));
    return regex_match(regex, cpu->id) > 0;
}

const char *cpu_model_design(const CpuModel *cpu) {
    // The first glob that fits. In a MIDR, the wildcards stand for the revision.
    static const char *const designs[][2] = {
        {"GenuineIntel-6-55-*", "skylake"},
        {"GenuineIntel-6-6[AC]-*", "icelake"},
        {"GenuineIntel-6-[8C]F-*", "sapphirerapids"},
        {"GenuineIntel-6-A[DE]-*", "graniterapids"},
        {"GenuineIntel-6-AF-*", "sierraforest"},
        {"GenuineIntel-6-B6-*", "sierraforest"},
        {"GenuineIntel-6-DD-*", "clearwaterforest"},
        {"AuthenticAMD-23-[3-9A-F][0-9A-F]-*", "zen2"},
        {"AuthenticAMD-25-[0-9A-F]-*", "zen3"},
        {"AuthenticAMD-25-[245][0-9A-F]-*", "zen3"},
        {"AuthenticAMD-25-*", "zen4"},
        {"AuthenticAMD-26-*", "zen5"},
        {"0x*41?fd0c?", "neoverse-n1"},
        {"0x*41?fd40?", "neoverse-v1"},
        {"0x*410fd49[012]", "neoverse-n2-early"},
        {"0x*41?fd49?", "neoverse-n2"},
        {"0x*41?fd4f?", "neoverse-v2"},
        {"0x*41?fd8e?", "neoverse-n3"},
        {"0x*41?fd8[34]?", "neoverse-v3"},
        {"0x*c0?fac[34]?", "ampereone"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(designs); i++)
        if (fnmatch(designs[i][0], cpu->id, 0) == 0)
            return designs[i][1];
    return "";
}
