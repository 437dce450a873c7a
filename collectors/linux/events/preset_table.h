// The presets: named groups of events that mean the same on every CPU, and the recipes by which
// each kind of CPU counts them.
#pragma once

#include <stdbool.h>

enum { PRESET_MAX_EVENTS = 6, RECIPE_MAX_EVENTS = 8 };

typedef struct {
    const char *name; // without the unit
    const char *unit;
    const char *help; // NULL for the event's own
    bool is_optional; // only some recipes have it, and it isn't missed elsewhere
} PresetEvent;

typedef enum {
    ANYWHERE,
    ON_BARE_METAL,
    WITHOUT_SMT,
    WITH_SMT,       // it counts whole cores, and takes every counter
    WIDTH_IN_SYSFS, // its formulas get `width` from the PMU's caps/slots
} RecipeCondition;

typedef struct {
    const char *name;
    const char *text;
} RecipeEvent;

// Without formulas, its events are the preset's own, and "a + b" sums uncore events. With them,
// they are the formulas' inputs, written as terms for a core PMU; the preset's first event is then
// a whole, and the others are its parts.
typedef struct {
    const char *name;
    const char *cpus; // vendors, and designs as of cpu_model_design; NULL for all
    RecipeEvent events[RECIPE_MAX_EVENTS + 1];
    const char *formulas;
    double bytes; // for each count; 0 where sysfs says
    RecipeCondition condition;
} Recipe;

typedef struct {
    const char *name;
    const char *needs; // why it doesn't apply, when no recipe does
    PresetEvent events[PRESET_MAX_EVENTS + 1];
    const Recipe *recipes; // the first that works on this host is taken
} Preset;

// Each of these lists ends with an entry without a name.
extern const Preset presets[];

// In any letter case; NULL if there is none.
const Preset *presets_find(const char *name);

// Whether the bare name is one that the kernel offers on some machines.
bool presets_know_alias(const char *name);
