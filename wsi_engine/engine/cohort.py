"""Many slides on one cluster: a bounded stream, in which each slide succeeds or fails alone."""

import errno
import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from pathlib import Path

from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from wsi_engine.common.errors import LostFileError, SlideError, WsiEngineError, is_out_of_handles
from wsi_engine.engine.checkpoints import WorkFolder, discard_work
from wsi_engine.engine.progress import RunProgress
from wsi_engine.engine.slide import SlideRun
from wsi_engine.results.records import SlideRecord
from wsi_engine.slides.find import as_text
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.requests import SlideRequest

MOST_SLIDES_AT_ONCE = 64
RESUME = "The same command continues where this one stopped."

log = logging.getLogger(__name__)


class _Stopped(WsiEngineError):
    """The run is ending, for a cause that is reported elsewhere."""


class Cohort:
    """Calls `process` on each slide, and publishes what it makes."""

    def __init__(
        self, client: Client, folder: ResultsFolder, progress: RunProgress, process: Callable[[SlideRun], SlideRecord]
    ) -> None:
        self.client, self.folder, self.progress, self.process = client, folder, progress, process
        self.stopping, self.ranks = threading.Event(), itertools.count(step=2)
        self.second_tries: list[SlideRequest] = []
        self.failures: dict[str, SlideRecord] = {}  # by the key of the member

    def run(self, requests: Sequence[SlideRequest]) -> dict[str, SlideRecord]:
        """Process all requests, and return the failures.

        Other slides may be to blame for a crash or a lack of memory, so such a slide gets a second try alone.

        So does one whose files were lost, which are then computed again.
        """
        try:
            self._stream(requests)
            for request in self.second_tries:
                self._run_locked(request, is_last_try=True)
        except (CancelledError, CommClosedError, TimeoutError) as error:
            raise WsiEngineError(f"The cluster went away ({error}). Start it again. {RESUME}") from error
        except LostFileError as error:
            raise WsiEngineError(f"{error} {RESUME}") from error
        except OSError as error:
            if is_out_of_handles(error):
                cause = "Too many files are open. Raise the limit with `ulimit -n 4096`, or give fewer --workers."
            else:
                cause = f"The results cannot be written ({error}). Check {self.folder.work} and its free space."
            raise WsiEngineError(f"{cause} {RESUME}") from error
        return self.failures

    def _stream(self, requests: Sequence[SlideRequest]) -> None:
        """Keep several slides in flight, so that their serial steps leave no worker idle.

        Workers may join and leave.
        """
        waiting, pool = list(reversed(requests)), ThreadPoolExecutor(MOST_SLIDES_AT_ONCE)
        running: set[Future] = set()
        try:
            while waiting or running:
                room = min(2 + sum(self.client.nthreads().values()), MOST_SLIDES_AT_ONCE) - len(running)
                running |= {pool.submit(self._run_locked, waiting.pop()) for _ in range(min(room, len(waiting)))}
                done, running = wait(running, timeout=2, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
        except BaseException:
            self.stopping.set()
            raise
        finally:
            pool.shutdown()

    def _run_locked(self, request: SlideRequest, is_last_try: bool = False) -> None:
        with self.folder.lock(request.member, poll=self._raise_if_stopping):
            with self.folder.lock():
                member = self.folder.current(request.member)
                record = member and self.folder.result(member)
            earlier = record if record and self.folder.has_files(record) else None
            if not request.is_met_by(earlier):  # another run may just have done it
                record = self._attempt(request, earlier, is_last_try)
            if record:
                discard_work(self.folder.work_of(request.member))
                self.progress.finish(request.member.key, record)

    def _attempt(self, request: SlideRequest, earlier: SlideRecord | None, is_last_try: bool) -> SlideRecord | None:
        """Return the slide's new record, or None if it is to be tried again. A failure replaces no result."""
        member = request.member
        run = SlideRun(
            client=self.client,
            request=request,
            folder=WorkFolder.claim(self.folder.work_of(member), request.work_name),
            priority=-next(self.ranks),
            progress=self.progress,
            poll=self._raise_if_stopping,
            earlier=earlier if earlier and request.can_start_from(earlier) else None,
            results=self.folder.path,
        )
        try:
            record = self.process(run)
        except Exception as error:
            if (isinstance(error, KilledWorker | LostFileError) or _lacks_memory(error)) and not is_last_try:
                self.second_tries.append(request)
                return None
            if not _is_fault_of_slide(error) or self.stopping.is_set():
                raise  # its work must stay
            message = as_text(_explain(error, member.path)) + " Its earlier result stays." * bool(earlier)
            failure: dict[str, object] = {"status": "failed", "message": message, "measures": None, "flags": []}
            self.failures[member.key] = record = request.record.model_copy(update=failure)
            self.folder.publish_failure(member, record)
            return record
        self.folder.publish(member, record, run.folder.path, run.folder.close)
        return record

    def _raise_if_stopping(self) -> None:
        if self.stopping.is_set():
            raise _Stopped


def _lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def _is_fault_of_slide(error: Exception) -> bool:
    is_general = isinstance(error, WsiEngineError | OSError | CancelledError)
    return isinstance(error, SlideError) or _lacks_memory(error) or not is_general


def _explain(error: Exception, path: Path) -> str:
    if isinstance(error, SlideError):
        return str(error)
    if isinstance(error, KilledWorker):
        return f"{path} kept crashing its worker. Check the file, and the workers' memory."
    if _lacks_memory(error):
        return f"{path} needs more memory than a worker could get. Give fewer --workers, or each 2 GB."
    log.error("%s: %r", path, error)  # it may name any path, so it stays out of the tables
    return f"{path} met a fault in wsi-engine ({type(error).__name__}). Please report it."
