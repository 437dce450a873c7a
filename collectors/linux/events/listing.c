#include "collectors/linux/events/listing.h"

#include "collectors/linux/events/generic.h"
#include "collectors/linux/events/tables.h"
#include "collectors/linux/events/tracepoint.h"
#include "collectors/linux/events/vendor.h"

void listing_each_name(const Catalog *catalog, NameVisitor *visit, void *data) {
    generic_each_name(visit, data);
    FOR_EACH (pmu, catalog->pmus)
        pmu_each_name(pmu, "events", visit, data);
    tables_each_name(catalog, visit, data);
    vendor_each_name(visit, data);
    tracepoint_each_name(catalog, visit, data);
}
