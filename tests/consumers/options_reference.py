"""Rewrites the tables of docs/options.md: `python -m tests.consumers.options_reference`."""

from pathlib import Path

from stream_lms.consumers.cli.commands import cli

PAGE = Path(__file__).parents[2] / "docs" / "options.md"
MARK = "<!-- The rest is written by: python -m tests.consumers.options_reference -->\n"


def row(*cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def page():
    """The page as it should be: its introduction, the commands, and a table for each section."""
    lines = ["", "## Commands", "", row("Command", "Does", "Options"), "|---|---|---|"]
    sections = {}
    for name, command in cli.commands.items():
        usage = [name, *(p.name.upper() for p in command.params if p.name not in command.settings)]
        links = ", ".join(f"[{title}](#{title.lower()})" for title in command.sections)
        lines.append(row(f"`{' '.join(usage)}`", command.help.splitlines()[0], links))
        for title, options in command.sections.items():
            sections.setdefault(title, {}).update(
                {o.name: command.settings[o.name] for o in options}
            )
    for title, settings in sections.items():
        lines += ["", f"## {title}", "", row("Option", "Value", "Meaning"), "|---|---|---|"]
        for setting in settings.values():
            value = "" if setting.is_flag else f"`{setting.metavar}`"
            spelling = "/".join(setting.opts + setting.secondary_opts)
            lines.append(row(f"`{spelling}`", value, setting.help))
    return PAGE.read_text(encoding="utf-8").split(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
