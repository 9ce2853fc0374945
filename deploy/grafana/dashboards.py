"""The three Grafana dashboards. After a change here, regenerate the JSON files:

python -m deploy.grafana.dashboards
"""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from enginewatch.processors.schema.outputs import HEALTH_CLASSES

OUTPUT_DIRECTORY = Path(__file__).with_name("dashboards")
DATA_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
HEALTH_COLOURS = {"unknown": "gray", "safe": "green", "middle": "orange", "unsafe": "red"}
TABLE_ROW_COUNT = 15
QUARTS_PER_HOUR = "suffix: qt/h"  # Grafana's syntax for a custom unit
ENGINE_MATCHERS = 'aircraft="$aircraft", position="$position"'
ENGINE_DASHBOARD_URL = (
    "/d/enginewatch-engine?var-aircraft=${__data.fields.aircraft:percentencode}"
    "&var-position=${__data.fields.position}&${datasource:queryparam}"
)
OPEN_ALERTS_DESCRIPTION = (
    "Alerts that are open in the monitor. An exceedance stays open in the console until a user closes it, "
    "and alerts raised by the desk appear only in the console."
)


def build_engine_expr(name, matchers="", by="aircraft, position"):
    """Return PromQL for the engine metric `name` with `matchers`, aggregated `by` labels.

    This drops `instance`, so that a series continues when its partition moves to another worker.
    """
    return f"max by ({by}) (enginewatch_engine_{name}{{{matchers}}})".replace("{}", "")


def build_rate_expr(name, by=""):
    """Return PromQL for the rate of the counter `name`, summed `by` labels."""
    return f"sum by ({by}) (rate(enginewatch_{name}[$__rate_interval]))"


def build_quantile_expr(level, name, by=""):
    """Return PromQL for the quantile `level` of the histogram `name`, grouped `by` labels."""
    buckets = build_rate_expr(f"{name}_seconds_bucket", by=f"le, {by}" if by else "le")
    return f"histogram_quantile({level}, {buckets})"


def build_thresholds(*bands):
    """Return thresholds from `bands`, which alternate colours and boundary values in ascending order."""
    starts = (None, *bands[1::2])
    thresholds = [model.Threshold(value=v, color=c) for v, c in zip(starts, bands[::2], strict=True)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def build_health_mappings():
    """Return the value mappings from health class indexes to names and colours."""
    results = {
        str(index): model.ValueMappingResult(text=health_class, color=HEALTH_COLOURS[health_class])
        for index, health_class in enumerate(HEALTH_CLASSES)
    }
    return [model.ValueMap(options=results)]


def build_query(expression, ref_id="A"):
    """Return a Prometheus query of `expression` with `ref_id`."""
    return prometheus.Dataquery().datasource(DATA_SOURCE).ref_id(ref_id).expr(expression)


def build_panel(builder_module, title, unit, width, height):
    """Return a panel of `builder_module` with `title` and `unit`, sized `width` by `height` grid cells."""
    return builder_module.Panel().title(title).datasource(DATA_SOURCE).unit(unit).span(width).height(height)


def build_stat(title, expression, unit="none", bands=("text",)):
    """Return a stat panel with `title` for `expression` in `unit`, coloured by `bands`."""
    return (
        build_panel(stat, title, unit, 4, 4)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(build_thresholds(*bands))
        .with_target(build_query(expression).instant())
    )


def build_chart(title, unit, expressions_by_legend, width=8, builder_module=timeseries):
    """Return a `builder_module` chart of `expressions_by_legend`, with `title`, `unit` and `width`."""
    targets = [
        build_query(expression, chr(ord("A") + index)).legend_format(legend).range()
        for index, (legend, expression) in enumerate(expressions_by_legend.items())
    ]
    return (
        build_panel(builder_module, title, unit, width, 8)
        .targets(targets)
        .legend(common.VizLegendOptions().show_legend(True))
    )


def build_table(title, expression, width, height, hidden_columns=()):
    """Return a `width` by `height` table of `expression` with `title`, omitting `hidden_columns`."""
    organize = {"excludeByName": dict.fromkeys(("Time", *hidden_columns), True)}
    return (
        build_panel(table, title, "none", width, height)
        .with_target(build_query(expression).format(PromQueryFormat.TABLE).instant())
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organize))
    )


def build_link(title):
    """Return a dashboard link with `title`."""
    return dashboard.DashboardLink(title).placement(None)  # the builder's default hides it in a menu


def build_ranking_table(title, expression, unit, descending=True):
    """Return a table of the top engines by `expression` in `unit`, each linked to its dashboard.

    `title` is the panel's title. If `descending` is false, the lowest values are listed.
    """
    ranked = (
        f"topk({TABLE_ROW_COUNT}, {expression})"
        if descending
        else f"bottomk({TABLE_ROW_COUNT}, {expression})"
    )
    order = {"sort": [{"field": "Value", "desc": descending}]}
    return (
        build_table(title, ranked, 8, 12)
        .with_transformation(model.DataTransformerConfig(id_val="sortBy", options=order))
        .override_by_name("Value", [model.DynamicConfigValue("unit", unit)])
        .data_links([build_link("This engine").url(ENGINE_DASHBOARD_URL)])
    )


def build_variable(label, selector):
    """Return a dashboard variable over the values of `label` in the series of `selector`."""
    return (
        dashboard.QueryVariable(label)
        .datasource(DATA_SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def build_dashboard(name, time_range, panels, variables=()):
    """Return the dashboard `name` with `panels` and `variables`, showing the last `time_range`."""
    dashboard_links = build_link("enginewatch").type(model.DashboardLinkType.DASHBOARDS)
    builder = (
        dashboard.Dashboard(f"enginewatch: {name}")
        .uid(f"enginewatch-{name}")
        .tags(["enginewatch"])
        .link(dashboard_links.tags(["enginewatch"]))
        .timezone("utc")
        .time(f"now-{time_range}", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([dashboard.DatasourceVariable("datasource").type("prometheus"), *variables])
    )
    for index, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(index))
    return builder.build()


def build_fleet_panels():
    """Return the panels of the fleet dashboard."""
    health, deviation = build_engine_expr("health"), build_engine_expr("egt_deviation_celsius")
    age = f"time() - {build_engine_expr('last_report_timestamp_seconds')}"

    def build_health_count_expr(health_class):
        return f"sum({health} == bool {HEALTH_CLASSES.index(health_class)})"

    def build_alert_count_expr(severity):
        return f"""sum({build_engine_expr("open_alerts", f'severity="{severity}"')} > bool 0)"""

    alerts = build_engine_expr("open_alerts", by="aircraft, position, severity")
    percentiles = {f"{level:.0%}": f"quantile({level}, {deviation})" for level in (0.05, 0.5, 0.95)}
    return [
        build_stat("Engines", f"count({health})"),
        build_stat("Unsafe", build_health_count_expr("unsafe"), bands=("text", 1, "red")),
        build_stat("Middle", build_health_count_expr("middle"), bands=("text", 1, "orange")),
        build_stat(
            "With a critical alert", build_alert_count_expr("critical"), bands=("text", 1, "red")
        ).description(OPEN_ALERTS_DESCRIPTION),
        build_stat(
            "With a warning", build_alert_count_expr("warning"), bands=("text", 1, "orange")
        ).description(OPEN_ALERTS_DESCRIPTION),
        build_stat(
            "Aircraft not shown", "sum(enginewatch_unexported_aircraft)", bands=("text", 1, "orange")
        ).description("Over max_exported_aircraft. They are still monitored."),
        build_ranking_table("Open alerts", f"{alerts} > 0", "none")
        .description(OPEN_ALERTS_DESCRIPTION)
        .no_value("None"),
        build_ranking_table(
            "Lowest EGT margin", build_engine_expr("egt_margin_celsius"), "celsius", descending=False
        ),
        build_ranking_table("Highest cruise EGT deviation", deviation, "celsius"),
        build_ranking_table(
            "Highest cruise fuel flow deviation",
            build_engine_expr("fuel_flow_deviation_ratio"),
            "percentunit",
        ),
        build_ranking_table(
            "Lowest fuel margin", build_engine_expr("fuel_margin_ratio"), "percentunit", descending=False
        ),
        build_ranking_table("Longest time since last report", age, "s"),
        build_ranking_table(
            "Lowest oil pressure deviation",
            build_engine_expr("oil_pressure_deviation_ratio"),
            "percentunit",
            descending=False,
        ),
        build_ranking_table(
            "Highest oil temperature deviation",
            build_engine_expr("oil_temperature_deviation_celsius"),
            "celsius",
        ),
        build_ranking_table(
            "Highest oil consumption", build_engine_expr("oil_consumption_quarts_per_hour"), QUARTS_PER_HOUR
        ),
        build_ranking_table(
            "Highest fan vibration deviation", build_engine_expr("vibration_deviation"), "none"
        ).span(12),
        build_ranking_table(
            "Highest core vibration deviation", build_engine_expr("core_vibration_deviation"), "none"
        ).span(12),
        build_chart(
            "Engines by health",
            "none",
            {health_class: build_health_count_expr(health_class) for health_class in HEALTH_CLASSES},
            12,
        ),
        build_chart("Cruise EGT deviation: the fleet's percentiles", "celsius", percentiles, 12),
    ]


def build_engine_panels():
    """Return the panels of the engine dashboard."""

    def build_aircraft_chart(title, name, unit):
        return build_chart(
            title, unit, {"engine {{position}}": build_engine_expr(name, 'aircraft="$aircraft"')}
        )

    def build_selected_expr(name):
        return build_engine_expr(name, ENGINE_MATCHERS)

    alerts = build_engine_expr("open_alerts", ENGINE_MATCHERS, by="severity")
    health = {"engine {{position}}": build_engine_expr("health", 'aircraft="$aircraft"')}
    return [
        build_table(
            "Installed", build_engine_expr("info", ENGINE_MATCHERS, by="serial, engine_type"), 8, 4, ["Value"]
        ),
        build_stat("Health", build_selected_expr("health")).mappings(build_health_mappings()),
        build_stat("EGT margin", build_selected_expr("egt_margin_celsius"), "celsius").no_value(
            "not measured"
        ),
        build_stat("Open alerts", f"sum({alerts})", bands=("text", 1, "orange")).description(
            OPEN_ALERTS_DESCRIPTION
        ),
        build_stat(
            "Time since last report", f"time() - {build_selected_expr('last_report_timestamp_seconds')}", "s"
        ),
        build_aircraft_chart("Cruise EGT over the baseline", "egt_deviation_celsius", "celsius"),
        build_aircraft_chart(
            "Cruise fuel flow over the baseline", "fuel_flow_deviation_ratio", "percentunit"
        ),
        build_aircraft_chart("Cruise N2 over the baseline", "n2_deviation_ratio", "percentunit"),
        build_aircraft_chart("EGT margin", "egt_margin_celsius", "celsius"),
        build_aircraft_chart("Fuel margin", "fuel_margin_ratio", "percentunit"),
        build_chart("Open alerts", "none", {"{{severity}}": alerts}).description(OPEN_ALERTS_DESCRIPTION),
        build_aircraft_chart(
            "Oil pressure over its own level", "oil_pressure_deviation_ratio", "percentunit"
        ),
        build_aircraft_chart(
            "Oil temperature over its own level", "oil_temperature_deviation_celsius", "celsius"
        ),
        build_aircraft_chart("Oil consumption", "oil_consumption_quarts_per_hour", QUARTS_PER_HOUR),
        build_aircraft_chart("Fan vibration over its own level", "vibration_deviation", "none").span(12),
        build_aircraft_chart("Core vibration over its own level", "core_vibration_deviation", "none").span(
            12
        ),
        build_chart("Health", "none", health, 24, statetimeline)
        .legend(common.VizLegendOptions().show_legend(False))
        .mappings(build_health_mappings())
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED)),
    ]


def build_pipeline_panels():
    """Return the panels of the pipeline dashboard."""

    def label_by_stage(expression):
        return {"{{stage}}": expression}

    def build_desk_expr(expression, by):
        """Aggregate `expression` with max `by` labels, since workers that share a database duplicate it."""
        return f"max by ({by}) ({expression})"

    def build_hourly_expr(name, by):
        return f"sum by ({by}) (increase(enginewatch_{name}[1h]))"

    lag = "sum by (stage) (enginewatch_lag_offsets)"
    latency = {f"{level:.0%}": build_quantile_expr(level, "latency") for level in (0.5, 0.99)}
    restores = " / ".join(f"enginewatch_restore_duration_seconds_{part}" for part in ("sum", "count"))
    deliveries = build_desk_expr("increase(enginewatch_deliveries_total[1h])", "route, outcome")
    return [
        build_stat("Workers", "count(enginewatch_build_info)").no_value("0"),
        build_stat("Desk up", "max(enginewatch_desk_up)", bands=("red", 1, "green")),
        build_stat("Aircraft", "sum(enginewatch_aircraft)"),
        build_stat("Scores", build_rate_expr("scores_total"), "ops"),
        build_stat("Stall duration", "max(enginewatch_stalled_seconds)", "s", ("green", 30, "red")),
        build_stat("Gaps in the input", "sum(enginewatch_gaps_total)", bands=("green", 1, "red")),
        build_chart(
            "Messages", "ops", {"{{stage}}: {{outcome}}": build_rate_expr("messages_total", "stage, outcome")}
        ),
        build_chart("Rejects per hour", "none", {"{{code}}": build_hourly_expr("rejects_total", "code")}),
        build_chart(
            "Alert lines per hour",
            "none",
            {"{{severity}} {{kind}}, {{state}}": build_hourly_expr("alerts_total", "kind, severity, state")},
        ),
        build_chart(
            "Lag in offsets", "short", label_by_stage(lag) | {"desk": "max(enginewatch_desk_lag_offsets)"}
        ),
        build_chart("Input-to-commit latency: percentiles", "s", latency),
        build_chart(
            "Commit duration: 99th percentile",
            "s",
            label_by_stage(build_quantile_expr(0.99, "commit_duration", "stage")),
        ),
        build_chart(
            "Commits", "ops", label_by_stage(build_rate_expr("commit_duration_seconds_count", "stage"))
        ),
        build_chart("Restore duration: mean since start", "s", {"{{stage}} on {{instance}}": restores}),
        build_chart("Rejoins per hour", "none", label_by_stage(build_hourly_expr("rejoins_total", "stage"))),
        build_chart("Deliveries per hour", "none", {"{{route}}: {{outcome}}": deliveries}),
        build_chart(
            "Queued notifications",
            "none",
            {"{{route}}": build_desk_expr("enginewatch_outbox_notices", "route")},
        ),
        build_chart(
            "Age of oldest due notification",
            "s",
            {"{{route}}": build_desk_expr("enginewatch_outbox_age_seconds", "route")},
        ),
        build_chart(
            "Worker CPU, in cores",
            "none",
            {"{{instance}}": 'rate(process_cpu_seconds_total{job="enginewatch"}[$__rate_interval])'},
        ),
        build_chart(
            "Worker memory", "bytes", {"{{instance}}": 'process_resident_memory_bytes{job="enginewatch"}'}
        ),
        build_table(
            "Workers by release and model",
            "count by (version, engine_type, model) "
            "(enginewatch_model_info * on (job, instance) group_left (version) enginewatch_build_info)",
            8,
            8,
        ),
    ]


def render_dashboards():
    """Return the JSON text of each dashboard, by file path."""
    engine_variables = (
        build_variable("aircraft", "enginewatch_engine_health"),
        build_variable("position", 'enginewatch_engine_health{aircraft="$aircraft"}'),
    )
    dashboards = {
        "fleet": build_dashboard("fleet", "24h", build_fleet_panels()),
        "engine": build_dashboard("engine", "7d", build_engine_panels(), engine_variables),
        "pipeline": build_dashboard("pipeline", "6h", build_pipeline_panels()),
    }
    return {
        OUTPUT_DIRECTORY / f"{name}.json": json.dumps(definition, cls=JSONEncoder, indent=1, sort_keys=True)
        + "\n"
        for name, definition in dashboards.items()
    }


if __name__ == "__main__":
    for path, text in render_dashboards().items():
        path.write_text(text)
