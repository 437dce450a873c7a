// Picks the command, and turns its result into a message and an exit status.
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/nearest.h"
#include "base/text.h"
#include "collectors/linux/host/self.h"
#include "exporter/commands/commands.h"

enum { EXIT_USAGE = 2 };

// A job that hangs may use these until the process is gone.
static Options options;
static App app;

static int fatal_signal; // that ended the command which `once` ran, or 0

typedef struct {
    const char *name;
    const char *operands;
    size_t min_operands;
    size_t max_operands;
    CommandFunction *run;
    const char *help;
} Command;

static const Command commands[] = {
    {"", "", 0, 0, command_serve, "without a command: serve metrics"},
    {"why", "[WORDS...]", 0, SIZE_MAX, command_why,
     "measure for --duration; say why workloads, or those with these words, are slow"},
    {"once", "[-- COMMAND...]", 0, 0, command_once,
     "measure the host for --duration, or a command; print the result"},
    {"check-config", "FILE", 0, 1, command_check_config,
     "check a config file and print it in canonical form"},
    {"list", "[PATTERN]", 0, 1, command_list, "list this host's events, by PMU, and the presets"},
    {"explain", "EVENT...", 1, SIZE_MAX, command_explain, "show how events or presets are encoded"},
    {"doctor", "", 0, 0, command_doctor, "try the config on this host; name each failure's remedy"},
    {"ready", "", 0, 0, command_ready, "ask a running exporter whether it is ready"},
};

static void print_help(void) {
    puts("Usage: perf_event_exporter [COMMAND] [FLAGS]\n\n"
         "Exports Linux perf events to Prometheus, per cgroup and per CPU.\n\nCommands:");
    for (const Command *command = commands; command < commands + ARRAY_SIZE(commands); command++)
        printf("  %s %-*s %s\n", command->name, (int)(20 - strlen(command->name)),
               command->operands, command->help);
    puts("\nFlags:");
    options_print_flags(stdout);
    puts("\nExit status: 0 success, 1 failure at run time, 2 bad usage or config.\n"
         "With a command to measure, 'once' exits as that did.");
}

static int find_command(WordList *arguments, const Command **found, Error *error) {
    Nearest nearest = {.typed = ""};
    if (arguments->count > 0) {
        nearest.typed = arguments->items++->text;
        arguments->count--;
    }
    for (const Command *command = commands; command < commands + ARRAY_SIZE(commands); command++) {
        if (text_equal(command->name, nearest.typed))
            *found = command;
        else if (command->name[0])
            nearest_offer(&nearest, command->name);
    }
    if (!*found)
        return FAIL(error, -EINVAL, "unknown command '%s'%s See --help", nearest.typed,
                    nearest_guess(nearest).text);
    if (arguments->count < (*found)->min_operands || arguments->count > (*found)->max_operands)
        return FAIL(error, -EINVAL, "usage: perf_event_exporter %s [FLAGS] %s", (*found)->name,
                    (*found)->operands);
    return 0;
}

static int prepare(const Command **command, Error *error) {
    TRY(find_command(&options.arguments, command, error));
    if ((*command)->run == command_check_config) {
        if (options.arguments.count > 0)
            options.config_file = options.arguments.items[0].text;
        if (!options.config_file)
            return FAIL(error, -EINVAL, "usage: perf_event_exporter check-config FILE");
    }
    TRY(app_configure(&app, &options, error));
    bool may_add_probes = (*command)->run == command_serve || (*command)->run == command_explain;
    TRY(app_start_keeper(&app, may_add_probes, error));
    return policy_open(&app.policy, options.web_config_file, error);
}

// Mistakes in usage and config are for a person to read, and for an editor to jump to.
static int fail_usage(int code, const Error *error) {
    CLEANUP(buffer_free) Buffer text = {0};
    text_add_utf8(&text, error->message);
    fprintf(stderr, "%s\n", text.failed ? "out of memory" : buffer_string(&text));
    return code == -ENOMEM || code == -EMFILE || code == -EAGAIN ? EXIT_FAILURE : EXIT_USAGE;
}

// The exit status, which for a signal is the shell's.
static int pass_on(int wait_status) {
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    fatal_signal = WTERMSIG(wait_status);
    return 128 + fatal_signal;
}

// A shell leaves its loop only if the signal itself ended us.
static void die_of(int number) {
    prctl(PR_SET_DUMPABLE, 0); // our core would replace the command's
    signal(number, SIG_DFL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, number);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
    raise(number);
}

static int run(int argc, char **argv) {
    const Command *command = NULL;
    Error error = {""};
    int result = options_parse(&options, argc, argv, &error);
    if (result < 0)
        return fail_usage(result, &error);
    if (options.help) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (options.version) {
        puts("perf_event_exporter " EXPORTER_VERSION);
        return EXIT_SUCCESS;
    }
    log_configure(options.log_level, options.log_format);
    // The image's file capabilities are only permitted: effective ones would keep it from starting
    // wherever one of them isn't granted.
    self_use_capabilities(ALL_CAPABILITIES, false);
    result = prepare(&command, &error);
    if (result < 0)
        return fail_usage(result, &error);
    result = command->run(&app, options.arguments, &error);
    if (result >= COMMAND_PASSES_ON)
        return pass_on(result - COMMAND_PASSES_ON);
    if (result == COMMAND_BAD_USAGE)
        return fail_usage(-EINVAL, &error);
    if (result < 0)
        log_error("%s", error.message);
    return result == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    // Workers hand their memory on to the loop, and a heap of their own would only keep more.
    mallopt(M_ARENA_MAX, 1);
    self_drop_read_only_data();
    int status = run(argc, argv);
    if (app_close(&app))
        options_free(&options);
    if (fatal_signal)
        die_of(fatal_signal);
    return status;
}
