"""The Grafana dashboard. Run this file to rewrite dashboards/stream-lms.json."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models import dashboard as models

TARGET = Path(__file__).parent / "dashboards" / "stream-lms.json"
SOURCE = choices.DataSourceRef(type_val="prometheus", uid="${datasource}")
Panel = stat.Panel | timeseries.Panel

# By ten times the stage, plus the case.
ADVICE = {
    10: ("I: steady progress. Wait, or raise a fixed step.", "blue"),
    20: ("II: near the optimum.", "orange"),
    21: ("II: rambling round the optimum. Lower a fixed step.", "orange"),
    22: ("II: the gradient is misaligned. Add momentum, or use RLS.", "orange"),
    30: ("III: converged. Lower a fixed step, or leave it to follow drift.", "green"),
}


def every(name: str, **labels: str) -> str:
    matchers = ", ".join(f'{label}="{value}"' for label, value in {"job": "$job", **labels}.items())
    return f"stream_lms_{name}{{{matchers}}}"


def chosen(name: str) -> str:
    """The chosen key's series. With no keys both the variable and the label are empty."""
    return f"max without (instance) ({every(name, key='$key')})"


def rate(name: str, by: str = "job", window: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (rate({every(name)}[{window}]))"


def increase(name: str, window: str) -> str:
    return f"round(sum(increase({every(name)}[{window}])))"


def per_scored(name: str, window: str = "$__rate_interval") -> str:
    return f"{rate(name, window=window)} / {rate('samples_scored_total', window=window)}"


def query(expression: str, legend: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(legend)


def figure(title: str, expression: str, unit: str = "short", span: int = 4) -> stat.Panel:
    latest = common.ReduceDataOptions().calcs(["lastNotNull"])
    return (
        stat.Panel()
        .title(title)
        .unit(unit)
        .span(span)
        .height(4)
        .with_target(query(expression, title).instant())
        .reduce_options(latest)
        .graph_mode(choices.BigValueGraphMode.NONE)
        .color_scheme(
            dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("text")
        )
    )


def judged(panel: stat.Panel, below: str, limit: float, above: str) -> stat.Panel:
    steps = [models.Threshold(color=below), models.Threshold(value=limit, color=above)]
    return panel.thresholds(
        dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)
    ).color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))


def worded(panel: stat.Panel, words: dict[int, tuple[str, str]]) -> stat.Panel:
    results = {
        str(value): models.ValueMappingResult(text=text, color=colour)
        for value, (text, colour) in words.items()
    }
    return panel.mappings([models.ValueMap(options=results)])


def chart(
    title: str, lines: dict[str, str], unit: str = "short", span: int = 8
) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True)
    return (
        timeseries.Panel()
        .title(title)
        .unit(unit)
        .span(span)
        .height(8)
        .targets([query(expression, name) for name, expression in lines.items()])
        .legend(legend.display_mode(choices.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(choices.TooltipDisplayMode.MULTI))
        .show_points(choices.VisibilityMode.NEVER)
    )


def logarithmic(panel: timeseries.Panel) -> timeseries.Panel:
    scale = common.ScaleDistributionConfig().type(choices.ScaleDistribution.LOG).log(10)
    return panel.scale_distribution(scale)


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    stacking = common.StackingConfig().mode(choices.StackingMode.NORMAL)
    return panel.stacking(stacking).fill_opacity(40).min(0)


def learning() -> list[Panel]:
    baselines = rate("baseline_squared_error_total", "job, baseline")
    best_baseline = f"min by (job) ({rate('baseline_squared_error_total', 'job, baseline', '5m')})"
    relative = f"sqrt({rate('squared_error_total', window='5m')} / {best_baseline})"
    scored = rate("samples_scored_total")
    errors = {
        "model": f"sqrt({per_scored('squared_error_total')})",
        "{{baseline}} baseline": f"sqrt({baselines} / on (job) group_left () {scored})",
    }
    return [
        figure("Samples learned", f"sum({every('samples_learned_total')})"),
        figure("Learned a second", rate("samples_learned_total")),
        figure("RMSE, 5 min", f"sqrt({per_scored('squared_error_total', '5m')})"),
        figure("MAE, 5 min", per_scored("absolute_error_total", "5m")),
        judged(figure("RMSE over the best baseline's", relative, "percentunit"), "green", 1, "red"),
        figure("Inside the interval", per_scored("samples_covered_total", "5m"), "percentunit"),
        logarithmic(chart("RMSE against the baselines", errors, span=12)),
        logarithmic(chart("Recent loss", {"mean squared error": f"avg({every('loss')})"}, span=12)),
    ]


def stage() -> list[Panel]:
    advice = f"10 * {chosen('model_stage')} + {chosen('stage_case')}"
    models_by_stage = {"{{stage}}": f"sum by (stage) ({every('models')})"}
    steps = {"in use": chosen("step"), "suggested": chosen("suggested_step")}
    evidence = {"rho": chosen("rho"), "alignment": chosen("alignment")}
    return [
        worded(figure("Stage and advice", advice, "none", span=16), ADVICE),
        figure("Suggested step", chosen("suggested_step"), "sci"),
        figure("Drifts in this range", increase("drifts_total", "$__range")),
        stacked(chart("Models in each stage", models_by_stage)).line_interpolation(
            choices.LineInterpolation.STEP_AFTER
        ),
        logarithmic(chart("Step", steps, "sci")),
        logarithmic(chart("Evidence", evidence)).description(
            "Stage I is rho above 4, and stage III rho below 1/4. Low alignment is case 2."
        ),
    ]


def causes() -> list[Panel]:
    # The second term gives the panel a line to show when no feature is named.
    wanting = (
        f"{chosen('needs_basis')} or on () "
        f'label_replace(0 * {chosen("model_samples")}, "feature", "none", "", "")'
    )
    residual = figure("Residual mean", chosen("residual_mean_is_zero"), "none", span=8)
    return [
        worded(residual, {0: ("not zero", "orange"), 1: ("zero", "green")}),
        figure("Features that need a basis", wanting, "none", span=16)
        .targets([query(wanting, "{{feature}}").instant()])
        .text_mode(choices.BigValueTextMode.NAME),
        stacked(chart("Squared bias, variance, noise", {"{{part}}": chosen("loss_part")}, span=12)),
        chart("Weights", {"{{feature}}": chosen("weight")}, span=12),
    ]


def pace() -> list[Panel]:
    lag = {"{{topic}} {{partition}}": f"max by (topic, partition) ({every('lag_messages')})"}
    flow = {"predicted": rate("predictions_total"), "learned": rate("samples_learned_total")}
    latency = {
        name: f"histogram_quantile({quantile}, {rate('latency_seconds_bucket', 'le')})"
        for name, quantile in {"median": 0.5, "99th percentile": 0.99}.items()
    }
    return [
        chart("Lag in messages", lag).min(0),
        chart("Samples a second", flow).min(0),
        chart("From message to commit", latency, "s").min(0),
    ]


def health() -> list[Panel]:
    learners = f"sum({every('phase', stream_lms_phase='learning')}) or vector(0)"
    age = f"time() - max({every('last_checkpoint_timestamp_seconds')} > 0)"
    failures = increase("checkpoint_failures_total", "$__range")
    faults = {
        "rejected: {{reason}}": rate("samples_rejected_total", "reason"),
        "missing values": rate("missing_values_total"),
        "spikes": rate("spikes_total"),
    }
    duration = {"mean": f"{rate('checkpoint_seconds_total')} / {rate('checkpoints_total')}"}
    memory = {"{{instance}}": 'process_resident_memory_bytes{job="$job"}'}
    return [
        judged(figure("Members learning", learners), "red", 1, "green"),
        figure("Since the last checkpoint", age, "s"),
        judged(figure("Failed checkpoints", failures), "green", 1, "red"),
        figure("Restores", increase("restores_total", "$__range")),
        figure("Rebalances", increase("rebalances_total", "$__range")),
        figure("Keys", f"sum({every('keys')})"),
        chart("Bad input a second", faults).min(0),
        chart("Time for a checkpoint", duration, "s").min(0),
        chart("Memory", memory, "bytes").min(0),
    ]


def labels_and_fields() -> list[Panel]:
    # The second terms give a run without --id, or without an absent field, something to show.
    outcomes = {"{{outcome}}": f"{rate('join_outcomes_total', 'outcome')} or on () vector(0)"}
    waiting = {"{{side}}": f"sum by (side) ({every('join_waiting')}) or on () vector(0)"}
    absent = (
        f"max by (field) ({every('field_absent')}) or on () "
        'label_replace(vector(0), "field", "none", "", "")'
    )
    age = f"time() - max({every('last_snapshot_timestamp_seconds')} > 0)"
    far = figure("Far errors in this range", increase("far_errors_total", "$__range"))
    return [
        figure("Fields that have gone", absent, "none", span=12)
        .targets([query(absent, "{{field}}").instant()])
        .text_mode(choices.BigValueTextMode.NAME),
        judged(far, "green", 1, "red").description("The RMSE and the MAE leave these rows out."),
        figure("Model version", f"max({every('model_version')})", "none"),
        figure("Since the last snapshot", age, "s"),
        chart("Labels a second, by outcome", outcomes, span=12).min(0),
        chart("Waiting in the join", waiting, span=12).min(0),
    ]


def challenge() -> list[Panel]:
    def rmse(job: str, window: str) -> str:
        error, scored = (
            f"sum(increase({every(name, job=job)}[{window}]))"
            for name in ("squared_error_total", "samples_scored_total")
        )
        return f"sqrt({error} / {scored})"

    ratio = f"{rmse('$challenger', '$__range')} / {rmse('$job', '$__range')}"
    verdict = figure("Challenger's RMSE over the champion's", ratio, "percentunit", span=8)
    lines = {
        "champion": rmse("$job", "$__rate_interval"),
        "challenger": rmse("$challenger", "$__rate_interval"),
    }
    return [
        judged(verdict, "green", 1, "red")
        .height(8)
        .description("Over this time range. It is fair once both have caught up."),
        logarithmic(chart("RMSE of each", lines, span=16)),
    ]


def serving() -> list[Panel]:
    def served(name: str, by: str) -> str:
        return f"sum by ({by}) (rate({every(name, job='$server')}[$__rate_interval]))"

    answered = served("serve_request_seconds_bucket", "le")
    times = {
        name: f"histogram_quantile({quantile}, {answered})"
        for name, quantile in {"median": 0.5, "99th percentile": 0.99}.items()
    }
    staleness = {"{{instance}}": every("serve_staleness_seconds", job="$server")}
    return [
        chart("Requests a second", {"{{code}}": served("serve_requests_total", "code")}).min(0),
        chart("Time to answer", times, "s").min(0),
        chart("Staleness", staleness, "s").min(0),
    ]


def variable(name: str, series: str, label: str = "job") -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def render() -> str:
    board = (
        dashboard.Dashboard("stream-lms")
        .uid("stream-lms")
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(variable("job", "stream_lms_phase"))
        .with_variable(variable("key", every("model_samples"), "key"))
        .with_variable(variable("challenger", "stream_lms_phase"))
        .with_variable(variable("server", "stream_lms_serve_ready"))
    )
    questions = {
        "Is it learning?": learning(),
        "Which stage is it in, and what should I do?": stage(),
        "Why is the loss what it is?": causes(),
        "Is it keeping up?": pace(),
        "Is it healthy?": health(),
        "Are the labels and fields still coming?": labels_and_fields(),
        "Does the challenger beat this job?": challenge(),
        "Are the servers answering?": serving(),
    }
    for row, (question, panels) in enumerate(questions.items(), start=1):
        board.with_row(dashboard.Row(question).id(100 * row))
        for number, panel in enumerate(panels, start=100 * row + 1):
            board.with_panel(panel.id(number).datasource(SOURCE))
    built = board.build()
    for choice in built.templating.list_val:  # the SDK gives all of them an interval's settings
        choice.auto = choice.auto_min = choice.auto_count = None
    return JSONEncoder(sort_keys=True, indent=2).encode(built) + "\n"


if __name__ == "__main__":
    TARGET.write_text(render(), encoding="utf-8")
