// Works out which capabilities a config needs on this host, and gives up the rest.
#pragma once

#include "base/file.h"
#include "collectors/linux/events/catalog.h"
#include "collectors/linux/host/self.h"
#include "config/config.h"

typedef struct {
    Capabilities granted;    // at the start
    Capabilities needed;     // by the first config, granted or not
    const char *config_file; // these are read again
    const NameList *web_files;
} Privileges;

// Before any thread starts, since each has capabilities of its own. The caller names the files.
int privileges_drop(Privileges *privileges, const Config *config, const Catalog *catalog,
                    Error *error);

// Fails if the config needs something that neither the first nor the running one needs.
int privileges_check(const Privileges *privileges, const Config *running, const Config *config,
                     const Catalog *catalog, Error *error);
