import itertools

import pytest

import zentf


@pytest.fixture
def exported(tmp_path):
    """Export a model with zentf.export's arguments, and load it."""
    numbers = itertools.count()

    def export_and_load(model, *examples, **precision):
        path = tmp_path / f"{next(numbers)}.zentf"
        zentf.export(model, path, *examples, **precision)
        return zentf.load(path)

    return export_and_load


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache."""
    monkeypatch.setenv("ZENTF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
