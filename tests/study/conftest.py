import pytest

from tests.study.lab import Lab
from wsi_engine.engine import slide


@pytest.fixture
def lab(client, tmp_path):
    return Lab(tmp_path, client)


@pytest.fixture
def measured(monkeypatch):
    """The names of the slides whose pixels have been read since it was last cleared."""
    names, survey = [], slide.survey_slide

    def counted(client, path, *arguments, **keywords):
        names.append(path.name)
        return survey(client, path, *arguments, **keywords)

    monkeypatch.setattr(slide, "survey_slide", counted)
    return names
