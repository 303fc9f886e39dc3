import pytest

from outrider.prefetch import files as module
from outrider.prefetch.files import Directory, is_data
from outrider.s3.listings import Listed, Page


def page(prefix, *keys, continued=False, truncated=False):
    return Page("b", prefix, "", [Listed(key, 9, "e", 0) for key in keys], (), "", continued, truncated)


def order(directory, key):
    return directory.find("b", key)[0].keys


@pytest.mark.parametrize(
    "key", ["t/_SUCCESS", "t/.part.crc", "t/_temporary/0/part", "t/day=1/", "t/day=1/_x"]
)
def test_markers_and_hidden_files_are_not_data(key):
    assert not is_data(key, "t/", 9)


def test_a_table_may_lie_under_a_hidden_folder_or_have_a_partition_that_looks_hidden():
    assert is_data("_lake/t/part", "_lake/t/", 9) and is_data("t/_day=1/part", "t/", 9)


def test_later_pages_extend_a_list_and_a_first_page_replaces_it():
    directory = Directory()
    assert directory.listed(page("t", "t/a", "t/b", truncated=True)).root == "t/"
    assert directory.listed(page("t", "t/c", continued=True)) is None
    assert order(directory, "t/c") == ["t/a", "t/b", "t/c"]
    directory.listed(page("t/", "t/b", "t/d"))
    assert (order(directory, "t/d"), directory.find("b", "t/a")) == (["t/b", "t/d"], None)


def test_partitions_listed_one_by_one_in_any_order_make_one_sorted_table():
    directory = Directory()
    for day in (2, 3, 1):
        directory.listed(page(f"t/day={day}/", f"t/day={day}/a"))
    files, index = directory.find("b", "t/day=3/a")
    assert (files.root, index, files.partition(index)) == ("t/", 2, (("day", "3"),))


def test_a_probe_for_one_key_leaves_the_list_alone():
    directory = Directory()
    directory.listed(page("t/", "t/a", "t/b"))
    directory.listed(page("t/", "t/a", truncated=True))
    directory.listed(page("t/b", "t/b"))
    assert order(directory, "t/a") == ["t/a", "t/b"]


def test_the_directory_is_bounded(monkeypatch):
    monkeypatch.setattr(module, "DIRECTORY_BYTES", 10_000)
    directory = Directory()
    directory.listed(page("old/", "old/a"))
    for number in range(100):
        directory.listed(page("t/", *(f"t/{number:03}-{n}" for n in range(10)), continued=number > 0))
    assert 50 < len(order(directory, "t/000-0")) < 60
    assert directory.find("b", "old/a") is directory.find("b", "t/099-0") is None
