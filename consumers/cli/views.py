"""Results for a person to read. Every cell is printed as text, never as markup."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..monitoring.logs import plain

SHOWN_WEIGHTS = 20
SHOWN_KEYS = 20
SHOWN_EFFECTS = 10


def show_counts(counts: Mapping[str, Any]) -> None:
    _print_table((name.capitalize(), _figure(value)) for name, value in counts.items())


def show_summary(summary: Mapping[str, Any]) -> None:
    """The result of `replay`, `consume` or `demo`."""
    if summary.get("stages") == {}:
        _print("This process held no model when it stopped.")
        return
    notes = {"missing values": summary["missing_values"], "spikes set aside": summary["spikes"]}
    rows = [
        ("Learned", f"{summary['learned']:,} rows{_aside(notes)}"),
        ("Rejected", f"{summary['rejected']:,}{_aside(summary['rejected_by_reason'])}"),
        *((f"Skipped {kind}", f"{count:,}") for kind, count in summary.get("skipped", {}).items()),
    ]
    if summary["unlabelled"]:
        rows.append(("Predicted", f"{summary['unlabelled']:,} events that came without a target"))
    if summary["rmse"] is not None:
        mean, previous = (_figure(summary["baseline_rmse"][name]) for name in ("mean", "previous"))
        rows += [
            (
                "RMSE",
                f"{_figure(summary['rmse'])} (running mean {mean}, previous target {previous})",
            ),
            *_deciding_rows(summary.get("decided_by")),
            ("MAE", _figure(summary["mae"])),
            ("Intervals", f"held {summary['coverage']:.1%} of the targets"),
        ]
    for name, title in ("log_loss", "Log loss"), ("poisson_deviance", "Deviance"):
        if summary.get(name) is not None:
            baseline = _figure(summary[f"baseline_{name}"])
            rows.append((title, f"{_figure(summary[name])} (running mean {baseline})"))
    if "join_outcomes" in summary:
        if summary["learned"] and summary["rmse"] is None:
            rows += [
                ("RMSE", "unknown: the events preceded every label, so met an untrained model")
            ]
        rows += [("Labels", _counts(summary["join_outcomes"]) or "none")]
        rows += [("Waiting", _counts(summary["join_waiting"]) or "none")]
    if "weights" not in summary:
        stages = {f"in stage {stage}": count for stage, count in summary["stages"].items()}
        _print_table([*rows, ("Keys", f"{summary['keys']:,}{_aside(stages)}")])
        _print_rankings(summary)
        return
    _print_table([*rows, *_diagnosis(summary["diagnostics"])])
    _print_rankings(summary)
    _print_weights(summary, SHOWN_WEIGHTS)


def show_model(model: Mapping[str, Any]) -> None:
    """The result of `inspect`."""
    parameters = ", ".join(f"{name}={value}" for name, value in model["parameters"].items())
    rows = [("Model", f"{model['model']}({parameters})"), ("Learned", f"{model['learned']:,} rows")]
    if "keys" in model:
        _print_table([*rows, ("Keys", f"{model['keys']:,}, by {model['key']}")])
    else:
        _print_table([*rows, *_diagnosis(model["diagnostics"])])
    if model["columns"]:
        _print_table(model["columns"].items(), ("Column", "Taken as"))
    _print_rankings(model)
    if "keys" in model:
        busiest = [
            (key, _figure(one["learned"]), one["stage"], _figure(_root(one["diagnostics"]["loss"])))
            for key, one in list(model["models"].items())[:SHOWN_KEYS]
        ]
        _print_table(busiest, ("Busiest keys", "Learned", "Stage", "Recent RMSE"))
    elif "coefficient_table" in model:
        _print("", *model["coefficient_table"].split("\n"))
    else:
        _print_weights(model, len(model["weights"]))


def show_snapshots(result: Mapping[str, Any]) -> None:
    """The result of `snapshots`, or of `rollback`."""
    if not (listed := result["snapshots"]):
        _print("There are no snapshots.")
        return
    if "undo" in result:
        _print(f"Put this back. To undo that, roll back --to {result['undo']}")
    rows = [tuple(map(_figure, snapshot.values())) for snapshot in listed]
    _print_table(rows, tuple(name.capitalize() for name in listed[0]))


def _deciding_rows(few: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    if few is None:
        return []
    rows = "One row decides" if few["rows"] == 1 else f"{few['rows']:,} rows decide"
    others = _figure(few["rmse_of_others"])
    return [("", f"{rows} that figure, with {few['share']:.1%} of it. The others' is {others}.")]


def _diagnosis(diagnostics: Mapping[str, Any]) -> list[tuple[str, str]]:
    case = f", case {diagnostics['case']}" if diagnostics["case"] else ""
    rows = [("Stage", f"{diagnostics['stage']}{case}{_aside({'drift(s)': diagnostics['drifts']})}")]
    if diagnostics["step"] is not None:
        rows.append(("Step", _figure(diagnostics["step"])))
    if diagnostics["noise"] is not None:
        loss, *parts = (
            _figure(diagnostics[n]) for n in ("loss", "bias_squared", "variance", "noise")
        )
        rows.append(
            ("Recent loss", "{} = squared bias {} + variance {} + noise {}".format(loss, *parts))
        )
    rows.append(("Advice", diagnostics["advice"]))
    if diagnostics["needs_basis"]:
        rows.append(("Needs a basis", ", ".join(map(str, diagnostics["needs_basis"]))))
    return rows


def _print_rankings(model: Mapping[str, Any]) -> None:
    effects = [(f"±{effect:.3g}", name) for name, effect in model["effects"].items() if effect]
    if effects:
        _print_table(effects[:SHOWN_EFFECTS], ("Effect", "What moves the prediction most"))
    figures = ("learned", "rmse", "mean_baseline_rmse", "previous_baseline_rmse")
    worst = [(k["key"], *(_figure(k[n]) for n in figures)) for k in model.get("worst_keys", ())]
    if worst:
        headings = ("Worst keys", "Learned", "Recent RMSE", "Running mean", "Previous target")
        _print_table(worst, headings)


def _print_weights(model: Mapping[str, Any], most: int) -> None:
    ranked = {name: model["weights"][name] for name in model["effects"] if name in model["weights"]}
    weights = [("(intercept)", model["intercept"]), *(ranked | model["weights"]).items()]
    rows = [(name, _figure(weight)) for name, weight in weights[: most + 1]]
    _print_table(rows, ("Feature", "Weight"))
    if hidden := len(weights) - len(rows):
        _print(f"... and {hidden:,} more; --json lists them all.")
    if terms := model.get("terms"):
        _print_table(
            [(name, _figure(w)) for name, w in terms.items()], ("Term that it chose", "Weight")
        )


def _root(value: float | None) -> float | None:
    return None if value is None else math.sqrt(value)


def _figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "unknown" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n)


def _aside(counts: Mapping[str, int]) -> str:
    return f" ({_counts(counts)})" if any(counts.values()) else ""


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200  # a pipe has no width to wrap to
    return console


def _text(text: object, console: Console) -> Text:
    return Text(plain(text).encode(console.encoding, "backslashreplace").decode(console.encoding))


def _print(*lines: str) -> None:
    console = _console()
    for line in lines:
        console.print(_text(line, console), soft_wrap=True)


def _print_table(rows: Iterable[tuple[str, ...]], headings: tuple[str, ...] = ()) -> None:
    console = _console()
    table = Table(box=None, show_header=bool(headings), pad_edge=False)
    for heading in headings or ("", ""):
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(_text(cell, console) for cell in row))
    with console.capture() as capture:
        console.print(table)
    lines = [line.rstrip() for line in capture.get().split("\n")]
    console.file.write("\n" * bool(headings) + "\n".join(lines))
