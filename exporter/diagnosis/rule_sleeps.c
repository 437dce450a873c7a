// Whether threads are stuck: they have moved to a place where they didn't sleep before, and not for
// lack of work.
//
// Nobody waits for work on a mutex. For any other wait it takes more: the threads that did the work
// have left the place where they waited for it, and the new place looks less like such a one.
#include "exporter/diagnosis/chance.h"
#include "exporter/diagnosis/rules.h"

#define LEAST_SLEEP 0.2 // seconds a second
#define LEAST_SHARE 0.1 // of the workload's use of the CPU
#define GROWTH 4.0      // beyond that of the traffic
#define NEVER 0.01      // of the present sleep, for a place to count as unknown to the baseline
#define WORKERS 0.2     // of the baseline's wakings, for a loop to be that of the working threads

// A hang needs no baseline: so many threads on a mutex, in sleeps that last for so many sweeps.
#define HUNG_THREADS 0.9
enum { HUNG_SWEEPS = 20, LEAST_SAMPLES = 20, LEAST_WORK_SAMPLES = 6 };

// The sleeps that are new at one function of the program.
typedef struct {
    const Function *function; // or NULL
    WaitKind wait;
    double seconds; // a second
    double samples;
    double wakings;
    double before; // in the function that has grown
    double peak;
    const Sighting *heaviest;
} SleepSite;

typedef VECTOR(SleepSite) SleepSites;

static double usual_sleep(const Scene *scene, const UsualFunction *usual) {
    return usual->slept / scene->baseline->sleeping_seconds;
}

static double sleep_in(const Scene *scene, const Function *function) {
    return window_tally(scene->window, function).slept / scene->window->usage.seconds;
}

static double traffic_of(const Scene *scene) {
    return fmax(baseline_traffic(scene->baseline, scene->window), 1);
}

// How many times as long as usual threads sleep in it, up to what counts as new.
static double growth_in(const Scene *scene, const Function *function) {
    UsualFunction usual = baseline_function(scene->baseline, function);
    double now = sleep_in(scene, function);
    return function->role < ROLE_LIBRARY ? 0 : now / fmax(usual_sleep(scene, &usual), NEVER * now);
}

// The innermost function that has grown about as much as any in the place, and if there is one the
// program's own. Those below it are shared with other waits. NULL if the place is as it was.
static const Function *find_grown(const Scene *scene, const Place *place) {
    double most = 0;
    for (size_t i = 0; i < place->depth; i++)
        most = fmax(most, growth_in(scene, place->functions[i]));
    double needed = scene_leniency(scene, CAUSE_STUCK) * GROWTH * traffic_of(scene);
    const Function *grown = NULL;
    for (size_t i = 0; i < place->depth && most >= needed; i++) {
        const Function *function = place->functions[i];
        if ((!grown || function->role > grown->role) &&
            growth_in(scene, function) >= fmax(needed, most / 4))
            grown = function;
    }
    return grown;
}

static void add_to_site(const Scene *scene, SleepSites *sites, SleepSite new,
                        const Sighting *sighting) {
    SleepSite *site = NULL;
    FOR_EACH (known, *sites)
        if (known->function == new.function && known->wait == new.wait)
            site = known;
    if (!site && (site = ARENA_PUSH(scene->window->arena, *sites)))
        *site = new;
    if (!site)
        return;
    site->seconds += sighting->seconds / scene->window->usage.seconds;
    site->samples += sighting->samples;
    site->wakings += sighting->wakings;
    if (!site->heaviest || sighting->seconds > site->heaviest->seconds)
        site->heaviest = sighting;
}

static SleepSites find_new_sites(const Scene *scene) {
    SleepSites sites = {0};
    FOR_EACH (sighting, scene->window->sleeping) {
        const Place *place = sighting->place;
        bool may_be_stuck = wait_is_comparable(place->wait) && place->wait != WAIT_ACCEPT &&
                            place->wait != WAIT_STOPPED;
        const Function *grown = may_be_stuck ? find_grown(scene, place) : NULL;
        if (!grown)
            continue;
        UsualFunction usual = baseline_function(scene->baseline, grown);
        bool is_telling = grown->role == ROLE_OWN;
        for (size_t i = 0; i < place->depth && is_telling; i++)
            is_telling = place->functions[i] != grown || !place_is_trampoline(place, i);
        add_to_site(scene, &sites,
                    (SleepSite){.function = is_telling ? grown : place_own_function(place),
                                .wait = place->wait,
                                .before = usual_sleep(scene, &usual),
                                .peak = usual.peak_sleep},
                    sighting);
    }
    return sites;
}

static bool is_beyond_chance(const Scene *scene, const SleepSite *site) {
    if (!scene->needs_proof)
        return true;
    double seconds = scene->window->usage.seconds;
    double seconds_before = scene->baseline->sleeping_seconds;
    double samples_before =
        site->before * seconds_before * site->samples / (site->seconds * seconds);
    double share = seconds * traffic_of(scene) / (seconds * traffic_of(scene) + seconds_before);
    double count = site->samples + samples_before;
    return site->samples >= LEAST_SAMPLES && site->samples > share * count &&
           surprise_of(site->samples, count, share) >=
               surprise_needed((double)scene->window->tallies.count);
}

// Generated code that gets its names late seems to have moved too.
static bool has_only_got_names(const Scene *scene, const SleepSite *site) {
    if (!site->function || site->function->is_native)
        return false;
    double lost = 0;
    FOR_EACH (usual, scene->baseline->functions)
        lost += usual->role == ROLE_OPAQUE ? usual_sleep(scene, usual) : 0;
    FOR_EACH (tally, scene->window->tallies)
        if ((*tally)->function->role == ROLE_OPAQUE)
            lost -= (*tally)->slept / scene->window->usage.seconds;
    return lost >= site->seconds / 2;
}

// The index of the loop that the threads came from: the innermost function of the program, in the
// new place, under which they used to sleep. `depth` if there is none.
static size_t find_loop(const Scene *scene, const SleepSite *site) {
    const Place *place = site->heaviest->place;
    size_t index = place_first_own(place);
    bool has_passed_site = !site->function;
    for (; index < place->depth; index++) {
        const Function *function = place->functions[index];
        if (!has_passed_site)
            has_passed_site = function == site->function;
        UsualFunction usual = baseline_function(scene->baseline, function);
        if (has_passed_site && function->role != ROLE_LIBRARY && !function->is_thread_start &&
            usual_sleep(scene, &usual) - site->before >= site->seconds / 3)
            break;
    }
    return index;
}

// Whether the place lies in a function that does most of the loop's computing, as a request's
// handler does. The function that waits may be busy with nothing but that.
static bool lies_within_work(const Scene *scene, const Place *place, size_t loop_index,
                             const UsualFunction *loop) {
    for (size_t i = place_first_own(place) + 1; i < loop_index; i++) {
        UsualFunction usual = baseline_function(scene->baseline, place->functions[i]);
        if (usual.samples >= LEAST_WORK_SAMPLES && usual.samples > 0.6 * loop->samples)
            return true;
    }
    return false;
}

typedef enum { MOVE_HARMLESS, MOVE_UNCLEAR, MOVE_STUCK } Move;

// The threads of that loop, which did the work, have left their usual place for the site.
static Move compare_places(const Scene *scene, const SleepSite *site, const UsualFunction *loop,
                           double depth, double left_behind) {
    double idleness = (double)wait_idleness(site->wait) - loop->idleness / loop->slept;
    bool is_deeper = depth >= loop->sleeping_depth / loop->slept + 0.75;
    bool is_unknown = site->before <= NEVER * site->seconds;
    if (idleness <= -0.5)
        return MOVE_STUCK;
    // One that has finished loading leaves its place for good, and is woken regularly at the new.
    bool hangs = site->wakings * HUNG_SWEEPS <= site->samples;
    if (!hangs && left_behind < 0.02 * usual_sleep(scene, loop))
        return MOVE_HARMLESS;
    if (idleness < 0.5) {
        bool work_goes_on = baseline_traffic(scene->baseline, scene->window) >= 0.5;
        return is_deeper && (is_unknown || work_goes_on) ? MOVE_STUCK : MOVE_UNCLEAR;
    }
    if (!is_unknown || site->wait == WAIT_POLL)
        return MOVE_HARMLESS;
    return is_deeper || site->wait != WAIT_CONDITION ? MOVE_STUCK : MOVE_UNCLEAR;
}

// In some servers the idle threads queue on a mutex for their turn to accept.
static bool waits_to_accept(const Window *window, const SleepSite *site) {
    FOR_EACH (sighting, window->sleeping) {
        const Place *place = sighting->place;
        if (place->wait == WAIT_ACCEPT && place_own_function(place) == site->function)
            return true;
    }
    return false;
}

static Move judge_move(const Scene *scene, const SleepSite *site) {
    if (has_only_got_names(scene, site))
        return MOVE_HARMLESS;
    if (site->wait == WAIT_MUTEX)
        return waits_to_accept(scene->window, site) ? MOVE_HARMLESS : MOVE_STUCK;
    // They came from the CPU, or are new.
    Move otherwise = site->wait >= WAIT_CONDITION ? MOVE_HARMLESS : MOVE_UNCLEAR;
    const Place *place = site->heaviest->place;
    size_t index = find_loop(scene, site);
    if (index == place->depth)
        return otherwise;
    const Baseline *baseline = scene->baseline;
    UsualFunction loop = baseline_function(baseline, place->functions[index]);
    double left_behind = sleep_in(scene, place->functions[index]) - site->seconds;
    if (usual_sleep(scene, &loop) - site->before - left_behind < site->seconds / 3)
        return otherwise;
    // Work that has only now begun has its own waits.
    if (traffic_of(scene) > GROWTH)
        return MOVE_HARMLESS;
    // A thread in the background moves between its places as a matter of routine.
    if (loop.wakings < fmax(WORKERS * baseline->wakings, baseline->sleeping_seconds / 2))
        return MOVE_HARMLESS;
    if (lies_within_work(scene, place, index, &loop))
        return MOVE_STUCK;
    return compare_places(scene, site, &loop, (double)(index - place_first_own(place)),
                          left_behind);
}

// What is wrong however long it has been so: a mutex that isn't released, or a stopped process.
static SleepSites find_hangs(const Scene *scene) {
    const Window *window = scene->window;
    SleepSites sites = {0};
    double slept = 0;
    FOR_EACH (sighting, window->sleeping) {
        const Place *place = sighting->place;
        slept += sighting->seconds / window->usage.seconds;
        if (place->wait == WAIT_MUTEX || place->wait == WAIT_STOPPED)
            add_to_site(scene, &sites,
                        (SleepSite){.function = place->wait == WAIT_MUTEX
                                                    ? place_own_function(place)
                                                    : NULL,
                                    .wait = place->wait,
                                    .before = NAN},
                        sighting);
    }
    size_t kept = 0;
    FOR_EACH (site, sites) {
        bool is_wrong = site->wait == WAIT_STOPPED ? site->seconds >= 0.75 * slept
                                                   : !waits_to_accept(window, site);
        if (is_wrong && site->seconds >= scene_leniency(scene, CAUSE_STUCK) * HUNG_THREADS &&
            site->wakings * HUNG_SWEEPS <= site->samples)
            sites.items[kept++] = *site;
    }
    sites.count = kept;
    return sites;
}

static void consider(const Scene *scene, const SleepSite *site, const SleepSite **worst,
                     double *most) {
    double weight = site->seconds;
    if (site->function)
        weight *= scene_preference(scene, CAUSE_STUCK, site->function);
    if (weight > *most * 1.01) {
        *most = weight;
        *worst = site;
    }
}

void rule_sleeps(const Scene *scene, Opinion *opinion) {
    const Window *window = scene->window;
    bool has_past = scene->baseline->sleeping_seconds >= LEAST_BASELINE_SECONDS;
    double least =
        scene_leniency(scene, CAUSE_STUCK) * fmax(LEAST_SLEEP, LEAST_SHARE * window->cpus);
    const SleepSite *worst = NULL;
    double most = 0;
    SleepSites sites = has_past ? find_new_sites(scene) : (SleepSites){0};
    FOR_EACH (site, sites) {
        if (site->seconds - site->before < least || !is_beyond_chance(scene, site))
            continue;
        Move move = judge_move(scene, site);
        if (move == MOVE_STUCK)
            consider(scene, site, &worst, &most);
        else if (move == MOVE_UNCLEAR)
            opinion->doubts |= DOUBT(MOVED);
    }
    SleepSites hangs = find_hangs(scene);
    FOR_EACH (site, hangs)
        consider(scene, site, &worst, &most);
    if (!worst)
        return;
    Finding *finding = &opinion->findings[CAUSE_STUCK];
    *finding = (Finding){.seconds = worst->seconds,
                         .total = worst->seconds,
                         .before = worst->before,
                         .wait = worst->wait,
                         .is_change = has_past,
                         .is_routine = worst->peak >= 0.7 * worst->seconds};
    finding_set_place(finding, worst->function, worst->heaviest, window->arena);
}
