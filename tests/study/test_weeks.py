"""Random weeks in a lab, against plain bookkeeping of which scans are whose.

The first slide of each case stays in its folder, because a case that loses all of them looks like an archived one.
HYPOTHESIS_WEEKS sets the number of sequences.
"""

import itertools
import os
import shutil
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from shapely import box

from tests.study.lab import SIDE, Lab, feature
from wsi_engine.common import files
from wsi_engine.slides.find import fingerprint
from wsi_engine.study.folder import ResultsFolder

PERCENTS, CHOICES = st.sampled_from([0, 20, 50, 100]), st.integers(0, 99)


@dataclass
class Scan:
    patient: int
    path: str | None  # None once its file is gone
    percent: int
    fate: str = "counts"  # or the answer to the question about it
    is_first: bool = False
    is_reviewed: bool = False


class Killed(BaseException):
    pass


class Weeks(RuleBasedStateMachine):
    def __init__(self, client):
        super().__init__()
        self.lab, self.numbers = Lab(Path(tempfile.mkdtemp()), client), itertools.count()
        self.scans, self.folders, self.archived_names = {}, {}, []  # by fingerprint; by patient
        self.truths = []  # each patient's scans, at every run since the last whole one
        self.is_up_to_date, self.options = False, {}

    def teardown(self):
        if self.scans:
            self.run()
        shutil.rmtree(self.lab.root)

    def cases(self):
        counting = {key: scan for key, scan in self.scans.items() if scan.fate in ("counts", "archived")}
        patients = {scan.patient for scan in counting.values()}
        return [{key for key, scan in counting.items() if scan.patient == patient} for patient in patients]

    def check(self):
        """No complete case has a wrong figure, and no review is lost."""
        study = ResultsFolder(self.lab.out).read()
        for case in (case for case in study.cases if case.status == "complete"):
            slides = [slide for slide in study.slides if slide.case == case.case and slide.counts]
            assert {slide.fingerprint for slide in slides} in self.truths
            scans = [self.scans[slide.fingerprint] for slide in slides]
            assert case.tumor_percent == pytest.approx(sum(scan.percent for scan in scans) / len(scans), abs=1.5)
            assert [bool(slide.reviewed) for slide in slides] == [scan.is_reviewed for scan in scans]
        return study

    def on_disk(self, choice, may_be_first=True):
        scans = [scan for scan in self.scans.values() if scan.path and (may_be_first or not scan.is_first)]
        return scans[choice % len(scans)] if scans else None

    def new_scan(self, patient, percent, path=None, is_first=False):
        path = path or self.free_name(patient)
        self.scans[fingerprint(self.lab.scan(path, percent))] = Scan(patient, path, percent, is_first=is_first)
        self.is_up_to_date = False

    def free_name(self, patient):
        """Names are used again as soon as they are free."""
        paths = (f"{self.folders[patient]}/A{number}.scn" for number in itertools.count())
        return next(path for path in paths if not (self.lab.slides / path).exists())

    def take_away(self, scan, fate):
        self.lab.delete(scan.path)
        scan.path, scan.fate, self.is_up_to_date = None, fate, False

    @initialize(percents=st.lists(PERCENTS, min_size=3, max_size=3))
    def begin(self, percents):
        self.add_case(percents[0], False), self.add_slide(0, percents[1]), self.add_case(percents[2], False)
        self.run()

    @rule(percent=PERCENTS, reuses_a_name=st.booleans())
    def add_case(self, percent, reuses_a_name):
        patient = next(self.numbers)
        self.folders[patient] = self.archived_names.pop() if reuses_a_name and self.archived_names else f"P{patient}"
        self.new_scan(patient, percent, is_first=True)

    @rule(choice=CHOICES, percent=PERCENTS)
    def add_slide(self, choice, percent):
        self.new_scan(self.on_disk(choice).patient, percent)

    @rule(choice=CHOICES, other=CHOICES)
    def rename_or_move(self, choice, other):
        scan = self.on_disk(choice)
        scan.patient = scan.patient if scan.is_first else self.on_disk(other).patient
        self.lab.move(scan.path, path := self.free_name(scan.patient))
        scan.path, self.is_up_to_date = path, False

    @rule(choice=CHOICES)
    def rename_folder(self, choice):
        patient = self.on_disk(choice).patient
        self.lab.move(self.folders[patient], name := f"R{next(self.numbers)}")
        self.folders[patient], self.is_up_to_date = name, False
        for scan in self.scans.values():
            if scan.patient == patient and scan.path:
                scan.path = f"{name}/{Path(scan.path).name}"

    @rule()
    def move_all(self):
        self.lab.slides, self.is_up_to_date = self.lab.slides.rename(self.lab.root / f"in{next(self.numbers)}"), False

    @rule(choice=CHOICES, percent=PERCENTS, keeps_its_name=st.booleans())
    def rescan(self, choice, percent, keeps_its_name):
        if scan := self.on_disk(choice, may_be_first=False):
            path = scan.path if keeps_its_name else self.free_name(scan.patient)
            self.take_away(scan, "replaced"), self.new_scan(scan.patient, percent, path)

    @rule(choice=CHOICES)
    def delete(self, choice):
        if scan := self.on_disk(choice, may_be_first=False):
            self.take_away(scan, "removed")

    @precondition(lambda self: self.is_up_to_date)
    @rule(choice=CHOICES, is_whole_case=st.booleans())
    def archive(self, choice, is_whole_case):
        scan = self.on_disk(choice, may_be_first=is_whole_case)
        if is_whole_case and len(self.folders) > 1:
            for each in [each for each in self.scans.values() if each.patient == scan.patient and each.path]:
                self.take_away(each, "archived")
            self.archived_names.append(self.folders.pop(scan.patient))
            self.lab.delete(self.archived_names[-1])
        elif scan and not is_whole_case:
            self.take_away(scan, "archived")

    @precondition(lambda self: self.is_up_to_date)
    @rule(choice=CHOICES, percent=st.sampled_from([10, 70]))
    def correct(self, choice, percent):
        scan = self.on_disk(choice)
        key = next(key for key, each in self.scans.items() if each is scan)
        slide = next(slide for slide in self.check().slides if slide.fingerprint == key)
        outline = box(0, 0, SIDE + 9, SIDE * percent // 100)
        self.lab.correct(f"{slide.case}/{slide.slide}.geojson", [feature("Tumor", outline)])
        scan.percent, scan.is_reviewed = percent, True
        self.check(), self.lab.figures()

    @rule(distance=st.sampled_from([30, 80]), at_once=st.booleans())
    def change_rule(self, distance, at_once):
        self.options = {"merge_distance_um": distance}
        if at_once:
            self.lab.report(**self.options), self.check(), self.lab.figures()

    @rule(writes=st.integers(0, 25))
    def be_killed(self, writes):
        """After so many steps, nothing that the client does reaches the disk."""
        steps = itertools.count()

        def mortal(step):
            def call(*arguments):
                if "Dask" not in threading.current_thread().name and next(steps) >= writes:
                    raise Killed
                step(*arguments)

            return call

        self.truths += self.cases()
        self.is_up_to_date = False
        with mock.patch.multiple(files, move=mortal(files.move), rename=mortal(files.rename)), pytest.raises(Killed):
            self.lab.run(**self.options)
            raise Killed
        self.check()

    @rule()
    def run(self):
        """Run, and answer every question truthfully. Each patient then has a figure."""
        self.truths += self.cases()
        self.lab.run(**self.options), self.check(), self.lab.figures()
        while members := [each for each in self.check().ledger.members if each.is_stranger or each.state == "missing"]:
            member = next((each for each in members if each.is_stranger), members[0])
            if member.is_stranger:
                self.lab.resolve(member.folder, "another-patient")
                continue
            answer = "archived" if self.scans[member.content].fate == "archived" else "removed"
            self.lab.resolve(member.folder, answer, slides=[member.content])
        self.lab.run()
        self.truths, self.is_up_to_date = self.cases(), True
        figures = [case for case in self.check().cases if case.slides]
        assert [case.status for case in figures] == ["complete"] * len(self.truths)
        self.lab.figures()


def test_no_sequence_of_ordinary_work_gives_a_wrong_figure(client):
    limits = settings(
        max_examples=int(os.environ.get("HYPOTHESIS_WEEKS", 8)),
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Weeks(client), settings=limits)
