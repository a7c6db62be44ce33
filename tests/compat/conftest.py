import pytest

from tests.compat.snapshots import RELEASES


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one release's snapshots."""
    return request.param
