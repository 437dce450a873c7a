#include "exporter/options.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/nearest.h"
#include "base/text.h"
#include "collectors/core/registry.h"
#include "exporter/http/listen.h"
#include "exporter/http/server.h"

// The flags of node_exporter and cAdvisor, and what to write here instead.

#define NODE "node_exporter"
#define CADVISOR "cAdvisor"
#define IN_CONFIG " in the file that --config.file names"
#define IN_WEB_CONFIG " in the file that --web.config.file names"

// With an example, the advice goes on with the flag's value, or else the example, and the rest.
typedef struct {
    const char *glob;
    const char *program;
    const char *advice;
    const char *example;
    const char *rest;
} ForeignFlag;

static const ForeignFlag foreign_flags[] = {
    {"collector.perf", NODE, .advice = "drop it, since perf events are counted by default"},
    {"collector.perf.cpus", NODE, "write 'collectors: {cpu: {cpus: \"", "0-3", "\"}}'" IN_CONFIG},
    {"collector.perf.tracepoint", NODE, "write 'events: [\"", "sched:sched_process_exec",
     "\"]'" IN_CONFIG},
    {"collector.perf.*-profilers", NODE,
     .advice = "list what to count, as in '{presets: [], events: [cycles, page-faults]}'" IN_CONFIG
               "; docs/migrating.md has the names"},
    {"collector.disable-defaults", NODE,
     .advice = "drop it, or turn single collectors off with --no-collector.NAME"},
    {"web.max-requests", NODE,
     .advice = "drop it, since scrapes that wait together share one reading; to limit their rate, "
               "set 'rate_limit'" IN_WEB_CONFIG},
    {"web.disable-exporter-metrics", NODE,
     .advice = "drop it; Prometheus's metric_relabel_configs can leave the process_ series out"},
    {"web.config", NODE, "write --web.config.file=", "FILE", ""},
    {"runtime.gomaxprocs", NODE, .advice = "drop it, since this is no Go program"},
    {"path.udev.data", NODE, .advice = "drop it, since udev's files are not read"},

    {"perf_events_config", CADVISOR,
     .advice = "list the events in a YAML file and give --config.file; docs/migrating.md has an "
               "example"},
    {"port", CADVISOR, "write --web.listen-address=:", "9465", ""},
    {"listen_ip", CADVISOR, "write --web.listen-address=", "127.0.0.1", ":9465"},
    {"prometheus_endpoint", CADVISOR, "write --web.telemetry-path=", "/metrics", ""},
    {"http_*_file", CADVISOR, .advice = "set 'basic_auth_users'" IN_WEB_CONFIG},
    {"*able_metrics", CADVISOR,
     .advice = "choose with --collector.NAME and --no-collector.NAME, and with 'presets' and "
               "'events'" IN_CONFIG},
    {"docker_only", CADVISOR, .advice = "choose cgroups with collectors.cgroup.include" IN_CONFIG},
    {"raw_cgroup_prefix_*", CADVISOR,
     .advice = "choose cgroups with collectors.cgroup.include" IN_CONFIG},
    {"docker*", CADVISOR, .advice = "drop it, since names are read from files under --path.rootfs"},
    {"containerd*", CADVISOR,
     .advice = "drop it, since names are read from files under --path.rootfs"},
    {"*container_labels", CADVISOR, .advice = "drop it, since no runtime's labels are exported"},
    {"*housekeeping*", CADVISOR, .advice = "drop it, since counters are read at each scrape"},
    {"storage_*", CADVISOR, .advice = "drop it, since Prometheus keeps the history"},
    {"event_storage_*", CADVISOR, .advice = "drop it, since Prometheus keeps the history"},
    {"*logtostderr", CADVISOR, .advice = "drop it, since the log always goes to stderr"},
    {"v", CADVISOR, .advice = "write --log.level=debug for more detail, or --version"},
};

// Fails with the advice if it is one of them. `name` has no dashes; `value` may be NULL.
static int foreign_flag_refuse(const char *name, const char *value, Error *error) {
    for (size_t i = 0; i < ARRAY_SIZE(foreign_flags); i++) {
        const ForeignFlag *flag = &foreign_flags[i];
        if (fnmatch(flag->glob, name, 0) != 0)
            continue;
        error_format(error, "--%s is %s's; %s", name, flag->program, flag->advice);
        if (flag->example)
            error_format(error, "%s%s%s", error->message, value ?: flag->example, flag->rest);
        return -EINVAL;
    }
    return 0;
}

typedef enum { FLAG_SWITCH, FLAG_TEXT, FLAG_LIST, FLAG_CHOICE, FLAG_DURATION, FLAG_COUNT } FlagKind;

#define DURATION_UNSET UINT64_MAX

static const char *const output_format_names[] = {"prometheus", "table", "text", "json", NULL};

// What --collector.all turns on: those that say why a workload is slow.
static const char *const diagnosing_collectors[] = {"scheduler", "profile", "requests", NULL};

typedef struct {
    const char *name;
    char letter;
    FlagKind kind;
    size_t offset;
    const char *operand;
    const char *help;
    const char *const *choices;
} Flag;

#define FLAG(flag, flag_kind, member, ...)                                                         \
    {                                                                                              \
        .name = (flag), .kind = (flag_kind), .offset = offsetof(Options, member),                  \
        .operand = __VA_ARGS__                                                                     \
    }

// Not getopt_long: it takes abbreviations, which every new flag could then break.
static const Flag flags[] = {
    FLAG("config.file", FLAG_TEXT, config_file, "FILE", "YAML configuration; none is needed"),
    FLAG("event", FLAG_LIST, events, "EVENTS",
         "events as for perf stat, in place of the top-level presets and events; repeatable",
         .letter = 'e'),
    FLAG("duration", FLAG_DURATION, duration_ns, "1s",
         "how long 'once' measures the host, or 'why' (10s); Ctrl-C prints the totals so far"),
    FLAG("format", FLAG_CHOICE, format, "prometheus",
         "prometheus or table for 'once', and text or json for 'why'", output_format_names),
    FLAG("repeat", FLAG_COUNT, repeat, "N",
         "run the command of 'once' N times, and print a table of the mean and the spread"),
    FLAG("web.listen-address", FLAG_LIST, listen_addresses, DEFAULT_LISTEN_ADDRESS,
         "where to listen; repeatable"),
    FLAG("web.pprof-address", FLAG_TEXT, pprof_address, "ADDRESS",
         "serve stacks there, to all, and only there"),
    FLAG("web.systemd-socket", FLAG_SWITCH, systemd_socket, NULL,
         "listen on the sockets that systemd passes"),
    FLAG("web.config.file", FLAG_TEXT, web_config_file, "FILE",
         "TLS, passwords and more, in Prometheus's web config format"),
    FLAG("web.enable-lifecycle", FLAG_SWITCH, enable_lifecycle, NULL,
         "reload the config on POST /-/reload"),
    FLAG("web.telemetry-path", FLAG_TEXT, telemetry_path, "/metrics", "the path of the metrics"),
    FLAG("ready.socket", FLAG_TEXT, ready_socket, "NAME",
         "an abstract Unix socket on which to answer the command 'ready'"),
    FLAG("path.sysfs", FLAG_TEXT, paths.sysfs, "/sys", "the host's sysfs"),
    FLAG("path.procfs", FLAG_TEXT, paths.procfs, "/proc", "the host's procfs"),
    FLAG("path.rootfs", FLAG_TEXT, paths.rootfs, "/",
         "where the host's var/log and var/lib are, which hold the names of containers"),
    FLAG("path.cgroupfs", FLAG_TEXT, paths.cgroupfs, "DIR",
         "the cgroup hierarchy; by default from the mount table"),
    FLAG("path.tracefs", FLAG_TEXT, paths.tracefs, "DIR",
         "tracefs; by default from the mount table"),
    FLAG("path.event-tables", FLAG_TEXT, paths.event_tables, "DIR",
         "perf's JSON event tables, for a CPU that is newer than the built-in ones"),
    FLAG("log.level", FLAG_CHOICE, log_level, "info", "debug, info, warn or error",
         log_level_names),
    FLAG("log.format", FLAG_CHOICE, log_format, "logfmt", "logfmt or json", log_format_names),
    FLAG("version", FLAG_SWITCH, version, NULL, "print the version"),
    FLAG("help", FLAG_SWITCH, help, NULL, "print this text", .letter = 'h'),
};

void options_print_flags(FILE *out) {
    for (const Flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        if (flag->letter)
            fprintf(out, "  -%c, --%s", flag->letter, flag->name);
        else
            fprintf(out, "  --%s", flag->name);
        fprintf(out, "%s%s\n        %s\n", flag->operand ? "=" : "", flag->operand ?: "",
                flag->help);
    }
    fputs("  --collector.all\n        turn on all that /why needs: the scheduler, profiles and "
          "requests\n",
          out);
    fputs("  --collector.NAME, --no-collector.NAME\n        turn a collector on or off, whatever "
          "the config says:",
          out);
    ConfigSections sections = registry_sections();
    FOR_EACH (section, sections)
        fprintf(out, " %s", (*section)->name);
    fputc('\n', out);
}

// Before the other flags, so that --no-collector.NAME takes one away wherever it stands.
static void enable_diagnosing_collectors(Options *options) {
    __auto_type others = options->collector_flags;
    options->collector_flags = (__typeof__(others)){0};
    ConfigSections sections = registry_sections();
    FOR_EACH (section, sections)
        if (text_index((*section)->name, diagnosing_collectors) >= 0)
            ARENA_APPEND(&options->arena, options->collector_flags,
                         (CollectorFlag){.section = *section, .enables = true});
    FOR_EACH (flag, others)
        ARENA_APPEND(&options->arena, options->collector_flags, *flag);
}

static bool take_collector_flag(Options *options, const char *argument) {
    if (text_equal(argument, "--collector.all")) {
        enable_diagnosing_collectors(options);
        return true;
    }
    const char *enabled = text_after(argument, "--collector.");
    const char *name = enabled ?: text_after(argument, "--no-collector.");
    ConfigSections sections = registry_sections();
    FOR_EACH (section, sections) {
        if (text_equal(name, (*section)->name)) {
            ARENA_APPEND(&options->arena, options->collector_flags,
                         (CollectorFlag){.section = *section, .enables = enabled != NULL});
            return true;
        }
    }
    return false;
}

static int fail_collector_flag(const char *flag, const char *collector, Error *error) {
    Nearest nearest = {.typed = collector};
    CLEANUP(buffer_free) Buffer all = {0};
    ConfigSections sections = registry_sections();
    FOR_EACH (section, sections) {
        nearest_offer(&nearest, (*section)->name);
        buffer_add_item(&all, (*section)->name);
    }
    if (text_equal(nearest.name, collector))
        return FAIL(error, -EINVAL,
                    "--%s takes no value; write --collector.NAME or --no-collector.NAME", flag);
    if (nearest_is_close(nearest))
        return FAIL(error, -EINVAL, "unknown flag '--%s'; did you mean --%.*s%s?", flag,
                    (int)(collector - flag), flag, nearest.name);
    return FAIL(error, -EINVAL,
                "unknown flag '--%s'. The collectors here are %s, and their settings go in the "
                "file that --config.file names; node_exporter's others stay with node_exporter",
                flag, buffer_string(&all));
}

static void offer_collector_flags(Nearest *nearest) {
    ConfigSections sections = registry_sections();
    FOR_EACH (section, sections) {
        char name[64];
        snprintf(name, sizeof name, "no-collector.%s", (*section)->name);
        nearest_offer(nearest, name + strlen("no-"));
        nearest_offer(nearest, name);
    }
}

static int set_flag(Options *options, const Flag *flag, const char *text, Error *error) {
    void *value = (char *)options + flag->offset;
    Word word = {text, arena_printf(&options->arena, "--%s", flag->name)};
    int choice = flag->choices ? text_index(text, flag->choices) : 0;
    if (choice < 0)
        return FAIL(error, -EINVAL, "%s takes %s, not '%s'", word.origin, flag->help, text);
    if (flag->kind == FLAG_DURATION && text_to_duration(text, value) < 0)
        return FAIL(error, -EINVAL,
                    "%s takes a duration with a unit, such as 500ms or 2s, not '%s'", word.origin,
                    text);
    if (flag->kind == FLAG_COUNT && (text_to_u64(text, value) < 0 || *(uint64_t *)value == 0))
        return FAIL(error, -EINVAL, "%s takes a whole number from 1 up, not '%s'", word.origin,
                    text);
    if (flag->kind == FLAG_CHOICE)
        *(unsigned *)value = (unsigned)choice;
    else if (flag->kind == FLAG_TEXT && text[0]) // an empty one leaves the default
        *(const char **)value = text;
    else if (flag->kind == FLAG_LIST)
        ARENA_APPEND(&options->arena, *(WordList *)value, word);
    return 0;
}

static int fail_unknown_flag(const char *argument, const char *typed, Error *error) {
    const char *collector = text_after(typed, "collector.") ?: text_after(typed, "no-collector.");
    if (collector && strspn(argument, "-") == 2)
        return fail_collector_flag(typed, collector, error);
    Nearest nearest = {.typed = typed};
    for (const Flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++)
        nearest_offer(&nearest, flag->name);
    offer_collector_flags(&nearest);
    if (!nearest_is_close(nearest))
        return FAIL(error, -EINVAL, "unknown flag '%s'. See --help", argument);
    return FAIL(error, -EINVAL, "unknown flag '%s'; did you mean --%s? See --help", argument,
                nearest.name);
}

// Finds the flag, and the value that is attached to it as in --flag=value or -evalue. Go's flags
// take one dash too, so neither -enable_metrics nor -event is an -e.
static int find_flag(const char *argument, const Flag **found, const char **attached,
                     Error *error) {
    size_t dashes = strspn(argument, "-");
    const char *name = argument + dashes;
    const char *equals = strchr(name, '=');
    *attached = equals ? equals + 1 : NULL;
    char typed[64];
    snprintf(typed, sizeof typed, "%.*s", (int)strcspn(name, "="), name);
    TRY(foreign_flag_refuse(typed, *attached, error));
    for (const Flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        bool has_name = text_equal(flag->name, typed);
        bool is_long = dashes == 2 && has_name;
        bool is_short = dashes == 1 && !has_name && flag->letter == name[0];
        if (is_short && name[1] && name[1] != '=')
            *attached = name + 1;
        if (is_long || is_short) {
            *found = flag;
            return 0;
        }
    }
    return fail_unknown_flag(argument, typed, error);
}

// Takes the flag at `*cursor`, and its value if that is the next argument.
static int take_flag(Options *options, char ***cursor, Error *error) {
    const Flag *flag = NULL;
    const char *value = NULL;
    if (take_collector_flag(options, **cursor))
        return 0;
    TRY(find_flag(**cursor, &flag, &value, error));
    if (flag->kind == FLAG_SWITCH) {
        *(bool *)((char *)options + flag->offset) = true;
        return value ? FAIL(error, -EINVAL, "--%s takes no value", flag->name) : 0;
    }
    if (!value) {
        ++*cursor;
        value = **cursor;
    }
    if (!value)
        return FAIL(error, -EINVAL, "--%s needs a value, as in --%s=%s", flag->name, flag->name,
                    flag->operand);
    return set_flag(options, flag, value, error);
}

static int check_web_options(Options *options, Error *error) {
    if (options->systemd_socket && options->listen_addresses.count > 0)
        return FAIL(error, -EINVAL, "give either --web.systemd-socket or --web.listen-address");
    if (options->listen_addresses.count > MAX_LISTENERS)
        return FAIL(error, -EINVAL, "give at most %d listen addresses", MAX_LISTENERS);
    FOR_EACH (address, options->listen_addresses)
        TRY(listen_parse(address->text, &(ListenAddress){0}, error));
    if (options->pprof_address)
        TRY(listen_parse(options->pprof_address, &(ListenAddress){0}, error));
    const char *end = options->telemetry_path;
    while (isalnum((unsigned char)*end) || (*end && strchr("/-._~", *end)))
        end++;
    if (options->telemetry_path[0] != '/' || *end || text_after(options->telemetry_path, "/-/"))
        return FAIL(error, -EINVAL,
                    "--web.telemetry-path takes a path such as /metrics, of letters, digits and "
                    "/-._~ and not under /-/, not '%s'",
                    options->telemetry_path);
    return 0;
}

static bool is_command(const Options *options, const char *name) {
    return options->arguments.count > 0 && text_equal(options->arguments.items[0].text, name);
}

static int check_format(const Options *options, Error *error) {
    if (options->format == OUTPUT_UNSET)
        return 0;
    bool is_for_why = options->format == OUTPUT_TEXT || options->format == OUTPUT_JSON;
    const char *command = is_for_why ? "why" : "once";
    const char *format = output_format_names[options->format];
    if (is_command(options, command))
        return 0;
    return FAIL(error, -EINVAL, "--format=%s is for '%s', as in '%s --format=%s'", format, command,
                command, format);
}

static int check_once_options(Options *options, Error *error) {
    if (options->command && !options->command[0])
        return FAIL(error, -EINVAL, "name a command after '--', as in 'once -- make'");
    if (options->command && options->duration_ns != DURATION_UNSET)
        return FAIL(error, -EINVAL,
                    "a command is measured until it exits; drop --duration, or write "
                    "'once -- timeout 10s COMMAND'");
    if (options->repeat > 0 && !options->command)
        return FAIL(error, -EINVAL, "--repeat needs a command, as in 'once --repeat=5 -- make'");
    if (options->duration_ns == DURATION_UNSET)
        options->duration_ns = (is_command(options, "why") ? 10 : 1) * NS_PER_SECOND;
    return check_format(options, error);
}

static bool is_once(const Options *options) {
    return options->arguments.count == 1 && is_command(options, "once");
}

int options_parse(Options *options, int argc, char **argv, Error *error) {
    *options = (Options){.telemetry_path = "/metrics",
                         .paths = {.sysfs = "/sys", .procfs = "/proc", .rootfs = "/"},
                         .log_level = LEVEL_INFO,
                         .duration_ns = DURATION_UNSET,
                         .format = OUTPUT_UNSET};
    bool flags_ended = false;
    for (char **cursor = argv + 1; cursor < argv + argc && *cursor && !options->command; cursor++) {
        if (text_equal(*cursor, "--") && is_once(options))
            options->command = cursor + 1;
        else if (!flags_ended && text_equal(*cursor, "--"))
            flags_ended = true;
        else if (!flags_ended && (*cursor)[0] == '-' && (*cursor)[1])
            TRY(take_flag(options, &cursor, error));
        else
            ARENA_APPEND(&options->arena, options->arguments, (Word){*cursor, "the command line"});
    }
    if (is_command(options, "why"))
        enable_diagnosing_collectors(options);
    TRY(check_web_options(options, error));
    TRY(check_once_options(options, error));
    return options->arena.failed ? FAIL_NO_MEMORY(error) : 0;
}

void options_free(Options *options) {
    arena_free(&options->arena);
}
