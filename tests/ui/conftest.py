import shutil

import pytest
from support.lab import Lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    lab.close()


@pytest.fixture
def open_tab(lab):
    tabs = []

    def open_tab(*cells, **options):
        tabs.append(lab.open(*cells, **options))
        return tabs[-1]

    yield open_tab
    lab.end_kernels()
    shutil.rmtree(lab.folder / ".labtrials", ignore_errors=True)
    for tab in tabs:
        tab.page.close()
        assert tab.outside_requests == [] and [error for error in tab.errors if "blob:" in error] == []
