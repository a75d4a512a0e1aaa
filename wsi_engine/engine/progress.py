"""The progress bar of a run."""

import threading
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from wsi_engine.results.records import SlideRecord
from wsi_engine.slides.find import SlideFile
from wsi_engine.study.enrollment import Enrollment
from wsi_engine.study.requests import SlideRequest


class RunProgress:
    """Shows slides, tiles and time left. A slide that is not yet opened counts as an average one."""

    def __init__(self, requests: Sequence[SlideRequest], *, visible: bool) -> None:
        self.slides, self.finished = requests, 0
        self.tiles: dict[SlideFile, int] = {}
        self.done: dict[SlideFile, float] = {}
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

    def show_cases(self, enrolled: Enrollment, *, finished: int) -> None:
        places = enrolled.places.values()
        doubts = {place.case: place.doubt for place in places if place.doubt}
        excluded = Counter(place.case for place in places if place.is_excluded)
        for case, count in sorted(Counter(place.case for place in places).items()):
            notes = f", {excluded[case]} excluded" * (case in excluded) + f". {doubts.get(case)}" * (case in doubts)
            self.console.print(f"case {case}: {count} slide{'s' * (count != 1)}{notes}")
        for row in enrolled.missing:
            self.console.print(f"case {row.case}: {row.slide} is in the manifest, but was not found.")
        if finished:
            self.console.print(f"Already measured with these settings, and skipped: {finished}.")

    def plan(self, slide: SlideFile, tiles: int) -> None:
        with self.lock:
            self.tiles[slide], self.done[slide] = tiles, 0
            self._show()

    def advance(self, slide: SlideFile, share: float) -> None:
        with self.lock:
            self.done[slide] = share * self.tiles[slide]
            self._show()

    def finish(self, slide: SlideFile, record: SlideRecord) -> None:
        with self.lock:
            self.finished += 1
            self.done[slide] = self.tiles.setdefault(slide, 0)
            self._show()
        percent = "" if record.tumor_percent is None else f"{record.tumor_percent:.1f}% tumor. "
        figure = "failed: " if record.status == "failed" else percent
        self.console.print(f"{slide.case}/{slide.name}: {figure}{record.message}".rstrip())

    def _show(self) -> None:
        total = round(sum(self.tiles.values()) * len(self.slides) / len(self.tiles))
        done, about = sum(self.done.values()), "~" * (len(self.tiles) < len(self.slides))
        description = f"slides {self.finished}/{len(self.slides)}  tiles {done:,.0f}/{about}{total:,}"
        self.bar.update(self.task, description=description, completed=done, total=total)
