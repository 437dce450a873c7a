"""Stands in for Grafana: reads the dashboard, fills in its variables, and names its series."""

import json
import re
import subprocess

from support import ROOT

DASHBOARD = ROOT / "deploy/grafana/dashboard.json"
MODULES = ROOT / ".cache/grafana/node_modules"

# The schema has enums where JSON has their values, and leaves what a kind of panel or of data
# source adds to types of their own. It has none for Prometheus.
TYPES = """
import type { Dashboard, DataQuery } from "@grafana/schema";
import type * as timeseries from "@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/types.gen";
import type * as statetimeline
    from "@grafana/schema/dist/types/raw/composable/statetimeline/panelcfg/x/types.gen";
import type * as table from "@grafana/schema/dist/types/raw/composable/table/panelcfg/x/types.gen";

type Json<T> = T extends string ? `${T}`
    : T extends number ? (`${T}` extends `${infer N extends number}` ? N : number)
    : T extends object ? { [K in keyof T]: Json<T[K]> }
    : T;

interface Query extends DataQuery {
    expr: string;
    legendFormat?: string;
    instant?: boolean;
    format?: "table";
}
"""


def load():
    return json.loads(DASHBOARD.read_text())


def panels(dashboard):
    """Yields each with the title of its row."""
    for item in dashboard["panels"]:
        if item["type"] == "row":
            row = item["title"]
        for panel in item.get("panels", [item]):
            yield row, panel


def type_errors(dashboard, home):
    typed = [("Dashboard", dashboard)]
    for _, panel in panels(dashboard):
        kind = panel["type"].replace("-", "")
        typed.append((f"{kind}.Options", panel["options"]))
        typed.append(("Query[]", panel["targets"]))
        custom = panel["fieldConfig"]["defaults"].get("custom", {})
        typed.append((f"Partial<{kind}.FieldConfig>", custom))
    constants = [f"const c{i}: Json<{kind}> = {json.dumps(value)};" for i, (kind, value) in enumerate(typed)]
    (home / "dashboard.ts").write_text(TYPES + "\n".join(constants))
    (home / "node_modules").symlink_to(MODULES)
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--lib", "es5", "--moduleResolution", "node"]
    done = subprocess.run(["tsc", *flags, "dashboard.ts"], cwd=home, capture_output=True, text=True)
    return done.stdout + done.stderr


def fill_in(expression, picks):
    """A label's variable is a regular expression within a PromQL string, and by default All."""

    def value(match):
        name = match[1]
        if name in ("ago", "__rate_interval"):
            return picks[name]
        return json.dumps(re.escape(picks[name]))[1:-1] if name in picks else ".*"

    return re.sub(r"\$([a-z_]+)", value, expression)


def name_of(panel, target, labels):
    """A line's legend, or a table row's cells. A label that is missing fails, unless
    its column has a text for that."""
    if panel["type"] == "table":
        columns = panel["transformations"][0]["options"]
        assert labels.keys() <= columns["indexByName"].keys() | columns["excludeByName"].keys(), labels
        settings = {each["matcher"]["options"]: each["properties"][0] for each in panel["fieldConfig"]["overrides"]}
        cells = {name: setting["value"] for name, setting in settings.items() if setting["id"] == "noValue"}
        hidden = [name for name, setting in settings.items() if setting["id"] == "custom.hidden"]
        return " | ".join((cells | labels)[name] for name in columns["indexByName"] if name not in ("Value", *hidden))
    return re.sub(r"\{\{(\w+)\}\}", lambda match: labels[match[1]], target["legendFormat"])
