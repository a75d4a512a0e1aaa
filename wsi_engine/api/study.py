"""`resolve` and `methods`."""

from collections.abc import Iterable
from pathlib import Path

from wsi_engine.api.results import Results
from wsi_engine.common.docstrings import with_parameters
from wsi_engine.reports.cases import write_outputs
from wsi_engine.reports.methods import methods_paragraph
from wsi_engine.settings import HELPS, Answer
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.membership import answer_question


@with_parameters(HELPS)
def resolve(
    out: str | Path,
    case: str,
    answer: Answer,
    *,
    slides: str | Iterable[str] = (),
    name: str | None = None,
    scratch: str | Path | None = None,
) -> Results:
    """Say what became of a case's vanished slides, or whose its unknown ones are. No result is deleted.

    Parameters
    ----------
    out : path
        The results folder.
    case : str
    answer : {"archived", "removed", "replaced", "same-patient", "another-patient"}
        Archived slides still count. Removed ones do not belong, and replaced ones have a rescan in the case. The last
        two keep all slides together, or give those in question a case of their own.
    slides : str or iterable of str, optional
        The absent slides that the answer is for; by default all that are in question.
    name : str, optional
        The name of the other patient's case; by default ``CASE (2)``.

    Returns
    -------
    Results
    """
    folder = ResultsFolder(out, scratch).require_study()
    with folder.editing() as ledger:
        answer_question(ledger, case, answer, slides=[slides] if isinstance(slides, str) else list(slides), name=name)
    return Results(
        write_outputs(folder), keys={member.key for member in ledger.members if ledger.case_of(member) == case}
    )


def methods(out: str | Path) -> str:
    """Write the methods paragraph of a paper from what a study has stored.

    Parameters
    ----------
    out : path
        The results folder.

    Returns
    -------
    str
    """
    return methods_paragraph(ResultsFolder(out).require_study().read())
