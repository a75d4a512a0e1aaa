"""A dask graph whose tasks leave checkpoints. They exchange pixels through files, and only summaries through dask."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dask.task_spec import DataNode, List, Task, TaskRef
from distributed import Client

from wsi_engine.engine.checkpoints import Checkpoint, WorkFolder
from wsi_engine.engine.cluster import wait_for


class TaskGraph:
    def __init__(self, folder: WorkFolder) -> None:
        self.folder, self.token = folder, uuid.uuid4().hex
        self.tasks: dict[Any, Task | DataNode] = {}
        self.progress_shares: dict[Any, float] = {}
        self.deferred: set[Any] = set()  # the keys of tasks that yield to the others

    def constant(self, value: object) -> TaskRef:
        """Add a value that many tasks need. It travels to each worker once."""
        key = "constant", self.token, str(len(self.tasks))
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def add(
        self,
        stage: Callable[..., object],
        *arguments: object,
        part: Iterable[object] = (),
        reads: Iterable[TaskRef] = (),
        **keywords: object,
    ) -> TaskRef:
        """Add a call of a stage. `part` tells it from the stage's other calls, and names its checkpoint.

        An argument may be another task, or a list of tasks. `reads` are further tasks whose files the stage reads.
        """
        name = "-".join([stage.__name__, *map(str, part)])
        key = (
            stage.__name__,
            self.token,
            name,
        )  # the scheduler remembers first parts, so that names no slide
        assert key not in self.tasks, name
        linked: dict[str, Any] = {keyword: _linked(value) for keyword, value in keywords.items()}
        self.tasks[key] = Task(
            key, self.folder.run, name, stage, *map(_linked, arguments), reads=List(*reads), **linked
        )
        return TaskRef(key)

    def weigh(self, costs: Mapping[TaskRef, float], share: float) -> None:
        """Let some tasks make up a share of the progress, each by its cost."""
        total = sum(costs.values())
        self.progress_shares |= {task.key: share * cost / total for task, cost in costs.items()}

    def compute(
        self, client: Client, last: TaskRef, *, priority: int, on_progress: Callable[[float], None]
    ) -> Checkpoint:
        """Run the graph, and keep calling `on_progress` with the share of it that is done."""
        priorities = {key: priority - (key in self.deferred) for key in self.tasks}
        *parts, final = client.get(self.tasks, [*self.progress_shares, last.key], sync=False, priority=priorities.get)
        try:
            return wait_for(final, lambda: on_progress(sum(self.progress_shares[p.key] for p in parts if p.done())))
        finally:
            for future in (*parts, final):  # unlike cancelling, this leaves the shared model alone
                future.release()


def _linked(argument: object) -> object:
    return List(*argument) if isinstance(argument, list) else argument
