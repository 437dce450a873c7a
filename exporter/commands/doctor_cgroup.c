#include "exporter/commands/doctor_cgroup.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "collectors/linux/host/mounts.h"

enum { INSTRUCTIONS = 100000000, FAULTS = 10000, PAGES_AT_ONCE = 100 };

// In memory that the children share.
typedef struct {
    const Options *options;
    const CpuSet *excluded_cpus;
    char name[64];
    char directory[PATH_MAX];
    const char *engine;
    bool has_pmu;

    bool was_measured;
    Comparison comparison;
    Error obstacle;
} Experiment;

// A sanitizer's own pages would add faults.
__attribute__((no_sanitize("address", "thread"))) static bool cause_faults(void) {
    size_t page = (size_t)getpagesize();
    volatile char *memory = mmap(NULL, PAGES_AT_ONCE * page, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    madvise((void *)memory, PAGES_AT_ONCE * page, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < FAULTS; i++) {
        if (i % PAGES_AT_ONCE == 0)
            madvise((void *)memory, PAGES_AT_ONCE * page, MADV_DONTNEED);
        memory[i % PAGES_AT_ONCE * page] = 1;
    }
    return true;
}

// Waits for a byte at the gate.
static bool run_load(const Experiment *experiment, int gate) {
    char path[PATH_MAX];
    char byte = 0;
    path_format(path, "%s/cgroup.procs", experiment->directory);
    CLEANUP(close_fd) int members = open(path, O_WRONLY | O_CLOEXEC);
    if (read(gate, &byte, 1) != 1 || write(members, "0", 1) != 1)
        return false;
    if (!experiment->has_pmu)
        return cause_faults();
    run_known_loop(INSTRUCTIONS / 2);
    return true;
}

static int write_config(const Experiment *experiment, char path[PATH_MAX]) {
    CLEANUP(buffer_free) Buffer excluded = {0};
    cpuset_format(experiment->excluded_cpus, &excluded);
    int fd = memfd_create("config", MFD_CLOEXEC);
    if (fd < 0)
        return last_error();
    dprintf(fd,
            "presets: []\nevents: [{event: '%s', name: load}]\ncollectors:\n"
            "  cgroup: {enabled: true, engine: %s, include: [/%s]}\n"
            "  cpu: {enabled: false}\n  uncore: {enabled: false}\n",
            experiment->has_pmu ? "instructions:u" : "page-faults", experiment->engine,
            experiment->name);
    if (excluded.length > 0)
        dprintf(fd, "exclude_cpus: '%s'\n", buffer_string(&excluded));
    return path_format(path, "/proc/self/fd/%d", fd);
}

// Over the kinds of core. False if no series is served.
static bool sum_family(const App *app, const char *name, double *sum) {
    const Family *family = store_family(&app->runner.context.store, name);
    bool is_served = false;
    if (!family)
        return false;
    FOR_EACH_SERVED (series, family) {
        *sum += series_value(series);
        is_served = true;
    }
    return is_served;
}

static int explain_absence(const App *app, Error *error) {
    FOR_EACH_INSTANCE (instance, &app->runner) {
        if (instance->failure.message[0])
            return FAIL(error, -ENODATA, "%s", instance->failure.message);
        FOR_EACH (status, instance->statuses.entries)
            if ((*status)->reason[0])
                return FAIL(error, -ENODATA, "%s", (*status)->reason);
    }
    return FAIL(error, -ENODATA, "the cgroup wasn't counted; try --log.level=debug");
}

static int measure(Experiment *experiment, pid_t load, int gate, Error *error) {
    static App app;
    static Options options;
    static char config_file[PATH_MAX];
    if (write_config(experiment, config_file) < 0)
        return FAIL(error, -EIO, "can't write a config to memory");
    options = (Options){.config_file = config_file, .paths = experiment->options->paths};
    TRY(app_configure(&app, &options, error));
    TRY(app_start(&app, error));
    int status = 0;
    if (write(gate, "", 1) != 1 || waitpid(load, &status, 0) < 0 || status != 0)
        return FAIL(error, -EPERM, "can't move a process into %s", experiment->directory);
    CLEANUP(buffer_free) Buffer exposition = {0};
    app_measure(&app, 0, &exposition);

    Comparison *comparison = &experiment->comparison;
    if (!sum_family(&app, "perf_cgroup_load", &comparison->measured))
        return explain_absence(&app, error);
    double enabled = 0;
    double running = 0;
    sum_family(&app, "perf_cgroup_time_enabled_seconds", &enabled);
    sum_family(&app, "perf_cgroup_time_running_seconds", &running);
    comparison->is_scaled = running < 0.999 * enabled;
    return 0;
}

// In a child, whose end closes all that it has opened.
static void run_experiment(Experiment *experiment) {
    int gate[2];
    pid_t load = pipe2(gate, O_CLOEXEC) < 0 ? -1 : fork();
    if (load < 0)
        return;
    if (load == 0) {
        close(gate[1]);
        _exit(!run_load(experiment, gate[0]));
    }
    experiment->was_measured = measure(experiment, load, gate[1], &experiment->obstacle) == 0;
    close(gate[1]);
    waitpid(load, NULL, 0);
}

static void check_engine(Experiment *experiment, const char *engine, DoctorTable *table) {
    experiment->engine = engine;
    experiment->was_measured = false;
    experiment->comparison = experiment->has_pmu
                                 ? (Comparison){"instructions", .expected = INSTRUCTIONS}
                                 : (Comparison){"page faults", .expected = FAULTS};
    error_format(&experiment->obstacle, "a process for it couldn't start, or died");
    pid_t child = fork();
    if (child == 0) {
        run_experiment(experiment);
        _exit(0);
    }
    if (child > 0)
        waitpid(child, NULL, 0);
    char check[32];
    snprintf(check, sizeof check, "cgroup by %s", engine);
    if (experiment->was_measured)
        doctor_compare(table, check, experiment->comparison);
    else
        doctor_row(table, check, NOTE, "not run: %s", experiment->obstacle.message);
}

static int make_cgroup(Experiment *experiment, Error *error) {
    Hierarchy hierarchy;
    TRY(mounts_find_hierarchy(&experiment->options->paths, &hierarchy, error));
    snprintf(experiment->name, sizeof experiment->name, "perf_event_exporter-doctor-%d", getpid());
    int result = path_format(experiment->directory, "%s/%s", hierarchy.root, experiment->name);
    if (result == 0 && mkdir(experiment->directory, 0755) < 0)
        result = last_error();
    if (result < 0)
        return FAIL(error, result,
                    "can't make a cgroup for it in %s: %s; that takes root, and a writable mount",
                    hierarchy.root, strerror(-result));
    return 0;
}

void doctor_count_cgroup(const App *app, bool has_pmu, DoctorTable *table) {
    Experiment *experiment =
        mmap(NULL, sizeof *experiment, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (experiment == MAP_FAILED) {
        table->out.failed = true;
        return;
    }
    *experiment = (Experiment){app->options, &app->setup->config.excluded_cpus, .has_pmu = has_pmu};
    // Signals wait, so that the cgroup is never left behind.
    sigset_t stopping;
    sigset_t before;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGHUP);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    sigprocmask(SIG_BLOCK, &stopping, &before);
    if (make_cgroup(experiment, &experiment->obstacle) == 0) {
        check_engine(experiment, "bpf", table);
        check_engine(experiment, "events", table);
        rmdir(experiment->directory);
    } else {
        doctor_row(table, "known cgroup", NOTE, "not run: %s", experiment->obstacle.message);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    munmap(experiment, sizeof *experiment);
}
