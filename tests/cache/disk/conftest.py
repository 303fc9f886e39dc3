import pytest

from tests.cache.disk.rig import Rig


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path / "cache")
    yield rig
    await rig.stop()
