"""The progress line on a terminal's stderr."""

from __future__ import annotations

import datetime

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from flowstate.reporting import counted


class ProgressLine:
    """A progress bar on one line of stderr, with the activity's name, its rows, their rate and the time left."""

    def __init__(self, has_colour: bool) -> None:
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[figures]}", markup=False),
            console=Console(stderr=True, color_system="auto" if has_colour else None),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._display.add_task("", total=1, figures="")
        self._display.add_task("", total=None, visible=False)
        self._bar, self._rows = self._display.tasks  # The second counts rows unseen, for their rate.

    def update(self, activity: str, rows: int, fraction: float | None, is_visible: bool) -> None:
        if activity != self._bar.description:
            self._display.reset(self._bar.id, description=activity)
            self._display.reset(self._rows.id)
        self._display.update(self._rows.id, completed=rows)
        self._display.update(self._bar.id, completed=fraction or 0)
        figures = [counted(rows, "row")] if rows else []
        if self._rows.speed:
            figures.append(f"{self._rows.speed:,.0f}/s")
        if self._bar.time_remaining is not None:
            figures.append(
                f"{self._bar.completed:.0%}, {datetime.timedelta(seconds=self._bar.time_remaining)} left"
            )
        self._display.update(self._bar.id, figures=", ".join(figures))
        if is_visible:
            self._display.start()
            self._display.console.show_cursor()  # It stays visible even if we are killed.
            self._display.refresh()

    def hide(self) -> None:
        if self._display.live.is_started:
            self._display.stop()
