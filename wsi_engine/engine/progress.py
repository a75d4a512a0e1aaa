"""The progress bar of a run."""

import threading
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from wsi_engine.results.records import SlideRecord
from wsi_engine.study.enrollment import Enrollment
from wsi_engine.study.requests import SlideRequest
from wsi_engine.study.rows import percent_in_words


class RunProgress:
    """Shows slides, tiles and time left. Slides go by their keys, and one that is not yet opened counts as average."""

    def __init__(self, requests: Sequence[SlideRequest], *, visible: bool) -> None:
        self.slides, self.finished = requests, 0
        self.tiles: dict[str, int] = {}
        self.done: dict[str, float] = {}
        self.lock = threading.Lock()
        self.console = Console(
            stderr=True, quiet=not visible, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
            "elapsed,",
            TimeRemainingColumn(),
            "left",
        )
        self.bar = Progress(
            *columns,
            console=self.console,
            disable=not (visible and requests),
            refresh_per_second=4,
            speed_estimate_period=120,
        )
        self.task = self.bar.add_task("starting", total=None)

    def __enter__(self) -> "RunProgress":
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()

    def show_cases(self, enrolled: Enrollment) -> None:
        ledger, seen = enrolled.ledger, enrolled.seen
        left_out = Counter(ledger.case_of(each) for each in seen if each.is_excluded or not each.is_in_case)
        for case, count in sorted(Counter(map(ledger.case_of, seen)).items()):
            note = f", {left_out[case]} excluded" * (case in left_out)
            self.console.print(f"case {case}: {count} slide{'s' * (count != 1)}{note}")
        for row in ledger.expected:
            self.console.print(f"case {row.case}: {row.slide} is in the manifest, but was not found.")
        if finished := len(seen) - left_out.total() - sum(bool(request.sighting) for request in enrolled.requests):
            self.console.print(f"Already measured with these settings, and skipped: {finished}.")

    def plan(self, slide: str, tiles: int) -> None:
        with self.lock:
            self.tiles[slide], self.done[slide] = tiles, 0
            self._show()

    def advance(self, slide: str, share: float) -> None:
        with self.lock:
            self.done[slide] = share * self.tiles[slide]
            self._show()

    def finish(self, slide: str, record: SlideRecord) -> None:
        with self.lock:
            self.finished += 1
            self.done[slide] = self.tiles.setdefault(slide, 0)
            self._show()
        percent = "" if record.tumor_percent is None else f"{percent_in_words(record.tumor_percent)} tumor. "
        figure = "failed: " if record.status == "failed" else percent
        self.console.print(f"{record.case}/{record.slide}: {figure}{record.message}".rstrip())

    def _show(self) -> None:
        total = round(sum(self.tiles.values()) * len(self.slides) / len(self.tiles))
        done, about = sum(self.done.values()), "~" * (len(self.tiles) < len(self.slides))
        description = f"slides {self.finished}/{len(self.slides)}  tiles {done:,.0f}/{about}{total:,}"
        self.bar.update(self.task, description=description, completed=done, total=total)
