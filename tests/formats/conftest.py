import pytest

from outrider.config import Settings
from outrider.formats.parser import Parser
from outrider.metrics import Metrics


@pytest.fixture
def metrics():
    return Metrics()


@pytest.fixture
async def start_parser(metrics):
    started = []

    async def start(deadline=60.0, **settings):
        parser = Parser(Settings(**settings), metrics, deadline)
        started.append(parser)
        await parser.start()
        await parser.ready()
        return parser

    yield start
    for parser in started:
        await parser.close()


@pytest.fixture
async def parser(start_parser):
    return await start_parser()
