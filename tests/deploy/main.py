"""./dev test deploy [GLOB]: the image, the chart, the units, the package and the rules.

./dev test deploy fifteen_minutes: the series by function, at their own pace.
"""

import sys

import containers
import kubernetes
import monitoring
import packaging
import series
import stores
from support import run_tests

if __name__ == "__main__":
    on_demand = [series.OnDemand] if sys.argv[1:] == ["fifteen_minutes"] else []
    run_tests((monitoring, series, stores, kubernetes, containers, packaging, *on_demand), *sys.argv[1:])
