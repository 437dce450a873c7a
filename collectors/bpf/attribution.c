#include "collectors/bpf/attribution.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/log.h"
#include "base/text.h"

static const unsigned char program[] = {
#include "attribution.bpf.h"
};

static Context *context_of(const Attribution *attribution) {
    return attribution->counters.owner->context;
}

// A pinned group that has lost its place can't be read, and only user space can bring it back.
static bool is_readable(const CounterGroup *group) {
    return !(group->multiplexed && group->specs[0].attr.pinned);
}

static AttributionSettings take_groups(Attribution *attribution, Counters *counters) {
    AttributionSettings settings;
    memset(&settings, 0, sizeof settings);
    Counters *taken = &attribution->counters;
    *taken = *counters;
    taken->groups.items = NULL;
    taken->groups.count = 0;
    size_t left = 0;
    FOR_EACH (group, counters->groups) {
        if (!is_readable(group) || settings.counter_count + group->count > MAX_BPF_COUNTERS) {
            counters->groups.items[left++] = *group;
            continue;
        }
        ARENA_APPEND(&counters->arena, taken->groups, *group);
        settings.leaders |= UINT64_C(1) << settings.counter_count;
        settings.counter_count += (uint32_t)group->count;
        settings.word_count += (uint32_t)group->count + 2;
        for (size_t i = 0; i < group->count; i++)
            counters->columns.items[group->columns[i]].is_attributed = true;
    }
    counters->groups.count = left;
    return settings;
}

// The program starts a counter afresh once it has found it missing.
static int install(Attribution *attribution, int cpu, const Site *site) {
    uint32_t first = (uint32_t)cpu * attribution->counter_count;
    for (uint32_t key = first; key < first + attribution->counter_count; key++)
        bpf_map_delete_elem(attribution->counters_fd, &key);
    if (!site)
        return 0;
    loader_run_on(&attribution->loaded, cpu);
    uint32_t key = first;
    FOR_EACH (group, attribution->counters.groups)
        for (const int *fd = site->fds + group->first; fd < site->fds + group->first + group->count;
             fd++, key++)
            if (*fd >= 0)
                TRY(bpf_map_update_elem(attribution->counters_fd, &key, fd, BPF_ANY));
    return loader_run_on(&attribution->loaded, cpu);
}

int attribution_sync(Attribution *attribution) {
    const CpuWatch *cpus = &context_of(attribution)->cpus;
    Tally *tally = &attribution->tally;
    size_t missing = tally_prune(tally, &cpus->online);
    int failure = missing > 0 ? tally_attach(tally, &cpus->online, TARGET_CPU, -1) : 0;
    for (int cpu = 0; cpu < cpus->slot_count; cpu++) {
        uint64_t generation = tally->sites[cpu] ? tally->sites[cpu]->generation : 0;
        if (generation == attribution->installed_generations[cpu])
            continue;
        int result = install(attribution, cpu, tally->sites[cpu]);
        if (result == 0)
            attribution->installed_generations[cpu] = generation;
        else if (result != -ENXIO) // the CPU has just gone offline
            failure = result;
    }
    return failure;
}

void attribution_catch_up(Attribution *attribution) {
    attribution->seen.moves = attribution->news->moves;
    FOR_EACH_CPU (cpu, &context_of(attribution)->cpus.online)
        loader_run_on(&attribution->loaded, cpu);
}

void attribution_follow_moves(Attribution *attribution) {
    if (attribution->seen.moves != attribution->news->moves)
        attribution_catch_up(attribution);
}

static int take_announcement(void *data, void *record, size_t size) {
    Attribution *attribution = data;
    const Announcement *announcement = record;
    attribution_follow_moves(attribution);
    if (size <= offsetof(Announcement, path))
        return 0;
    const char *path = announcement->path;
    for (uint64_t level = 0; level < announcement->root_level && *path; level++)
        path = strchrnul(path + 1, '/');
    attribution->on_birth(attribution->counters.owner, (FoundCgroup){path, announcement->id, 0},
                          announcement->born_ns);
    return 0;
}

void attribution_listen(Attribution *attribution) {
    ring_buffer__consume(attribution->ring);
    uint64_t turned_away = attribution->news->turned_away;
    uint64_t read_errors = attribution->news->read_errors;
    if (turned_away > 0 && attribution->seen.turned_away == 0)
        log_warn("cgroups are made faster than the BPF map takes them, so some are counted only "
                 "from when a scan finds them; raise collectors.cgroup.max_cgroups");
    context_of(attribution)->limits.kinds[LIMIT_BPF_MAP].dropped +=
        turned_away - attribution->seen.turned_away;
    attribution->counters.owner->read_errors += read_errors - attribution->seen.read_errors;
    attribution->seen.turned_away = turned_away;
    attribution->seen.read_errors = read_errors;
}

static void on_readable(void *attribution) {
    attribution_listen(attribution);
}

static int start_listening(Attribution *attribution, int ring_fd) {
    attribution->news = attribution->loaded.news;
    attribution->ring = ring_buffer__new(ring_fd, take_announcement, attribution, NULL);
    if (!attribution->ring)
        return last_error();
    attribution->watch = (Watch){ring_fd, 0, on_readable, attribution};
    loop_add(context_of(attribution)->loop, &attribution->watch);
    return 0;
}

int attribution_open(Attribution *attribution, Counters *counters, BirthListener *on_birth,
                     Error *error) {
    Context *context = counters->owner->context;
    const Hierarchy *hierarchy = &workloads_tree(context->workloads)->hierarchy;
    size_t slots = (size_t)context->cpus.slot_count;
    AttributionSettings settings = take_groups(attribution, counters);
    if (settings.counter_count == 0)
        return FAIL(error, -ENOTSUP, "BPF can read none of the events; drop their modifier D");
    settings.root_id = hierarchy->root_id;
    settings.is_v1 = hierarchy->is_v1;
    attribution->counter_count = settings.counter_count;
    attribution->on_birth = on_birth;
    attribution->installed_generations = arena_alloc(&counters->arena, slots * sizeof(uint64_t));
    MapRequest ledger;
    if (counters->arena.failed || tally_init(&attribution->tally, &attribution->counters, false) ||
        ledger_init(&attribution->ledger, settings.word_count, context->config, &ledger) < 0)
        return FAIL_NO_MEMORY(error);

    int ring_fd = -1;
    const MapRequest maps[] = {
        ledger,
        {"counters", &attribution->counters_fd, (uint32_t)slots * settings.counter_count, 0},
        {"sealed", &attribution->sealed_fd, ledger.max_entries, 0},
        {"announcements", &ring_fd, 0, 0},

        {0}};
    TRY(loader_load(&(LoadRequest){program, sizeof program, &settings, sizeof settings, maps},
                    &attribution->loaded, error));
    int result = start_listening(attribution, ring_fd) ?: attribution_sync(attribution);
    if (result < 0 || attribution->news->read_errors > 0)
        return FAIL(error, result ?: -EIO, "can't hand the counters to BPF: %s; %s",
                    strerror(result ? -result : EIO),
                    result == -EMFILE ? "raise the descriptor limit" : "use 'engine: events'");
    return 0;
}

void attribution_close(Attribution *attribution) {
    if (attribution->ring)
        loop_remove(context_of(attribution)->loop, &attribution->watch);
    ring_buffer__free(attribution->ring);

    loader_unload(&attribution->loaded);
    ledger_free(&attribution->ledger);
    tally_free(&attribution->tally);
}

void attribution_seal(const Attribution *attribution, uint64_t id, bool is_sealed) {
    if (is_sealed)
        bpf_map_update_elem(attribution->sealed_fd, &id, &(uint8_t){1}, BPF_ANY);
    else
        bpf_map_delete_elem(attribution->sealed_fd, &id);
}

static void advance_row(const Attribution *attribution, int cpu, const uint64_t *words,
                        Meter *meters, Total *totals) {
    FOR_EACH (group, attribution->counters.groups) {
        Reading reading = {words[0], words[1], words[2]};
        // Most cgroups haven't been on most CPUs since the last time.
        bool has_news = reading.enabled_ns != meters->enabled_ns ||
                        reading.count != meters->base.count ||
                        (!totals[group->columns[0]].opened && attribution->tally.sites[cpu] &&
                         counter_group_covers(group, cpu));
        for (size_t i = 0; has_news && i < group->count; i++) {
            reading.count = words[i == 0 ? 0 : i + 2];
            meter_advance(&meters[i], reading, group->multiplexed, &totals[group->columns[i]]);
        }
        words += group->count + 2;
        meters += group->count;
    }
}

void attribution_advance(const Attribution *attribution, const uint64_t *rows, Meter *meters,
                         const Tally *tally) {
    const Ledger *ledger = &attribution->ledger;
    size_t cpus = MIN(ledger->cpus, (size_t)context_of(attribution)->cpus.slot_count);
    for (size_t cpu = 0; cpu < cpus; cpu++)
        advance_row(attribution, (int)cpu, rows + cpu * ledger->words,
                    meters + cpu * attribution->counter_count, tally_row(tally, (int)cpu));
}
