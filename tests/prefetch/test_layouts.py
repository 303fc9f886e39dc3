"""The engine knows a format only by `locate` and `ranges`."""

from hypothesis import given
from hypothesis import strategies as st

from outrider.formats.layout import NeedsBytes, Stretches
from outrider.prefetch.scan.file import Footer
from tests.prefetch.simulation import TAIL, KiB, layout
from tests.support.inside import inside, noise

INDEX = 100


class Striped:
    """Each unit's last column is an index, which must be read before the others can be found."""

    def __init__(self):
        self._chunks = layout("abcx", groups=6, chunk=20 * KiB)
        self.schema, self.units, self.nbytes = self._chunks.schema, 6, 1000
        self.footer_start, self.locate = self._chunks.footer_start, self._chunks.locate
        self.supplied = {}

    def index(self, unit):
        end = self._chunks.group_ends[unit]
        return end - INDEX, end

    def chunk(self, unit, columns):
        return self._chunks.ranges(unit, columns)

    def ranges(self, unit, columns):
        async def supply(data):
            self.supplied[unit] = data

        return self.chunk(unit, columns) if unit in self.supplied else NeedsBytes(*self.index(unit), supply)


async def test_a_layout_that_needs_more_metadata_is_given_it_and_then_its_columns_are_fetched(monkeypatch):
    async with inside(prefetch=True) as it:
        striped = Striped()
        body = it.put("t/a", noise(striped.footer_start + TAIL))

        async def parse(version, ticket):
            version.exact = True
            return Footer(striped, True, version.etag)

        monkeypatch.setattr(it.sidecar.prefetcher._footers, "_parse", parse)
        await it.read("t/a", striped.footer_start, len(body))
        for unit in range(6):
            await it.settle()
            await it.read("t/a", *striped.chunk(unit, 0b10)[0])
        assert it.metric("origin_requests_total", kind="demand") == 2
        assert striped.supplied == {unit: body[slice(*striped.index(unit))] for unit in range(1, 6)}
        assert it.origin.bytes_sent == TAIL + 6 * 20 * KiB + 5 * INDEX


SPANS = st.tuples(st.integers(0, 120), st.integers(1, 60)).map(lambda pair: (pair[0], sum(pair)))


@given(st.integers(1, 100), st.integers(1, 30), st.lists(SPANS, max_size=4), SPANS)
def test_stretches_cover_just_the_splits_and_a_read_is_located_in_those_that_it_overlaps(
    size, length, splits, read
):
    stretches = Stretches(size, length, splits)
    units = [set(range(*stretches.ranges(unit, 1)[0])) for unit in range(stretches.units)]
    wanted = {at for start, end in splits or [(0, size)] for at in range(start, min(end, size))}
    assert sorted(at for unit in units for at in unit) == sorted(wanted)
    assert all(0 < len(unit) <= length for unit in units)
    overlapped = [number for number, unit in enumerate(units) if unit & set(range(*read))]
    assert [each.unit for each in stretches.locate(*read)] == overlapped
