import sys
from random import Random

import pytest

from outrider.prefetch import directory as module
from outrider.prefetch.directory import Directory
from outrider.prefetch.files import FileList, Order, is_data
from outrider.s3.listings import Listed, Page


def page(prefix, *keys, continued=False, truncated=False, delimiter=""):
    return Page(
        "b", prefix, delimiter, [Listed(key, 9, "e", 0) for key in keys], (), "", continued, truncated
    )


def order(directory, key, order=Order.LISTED):
    return list(directory.find("b", key).in_order(order))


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
    directory.listed(page("t", "t/c", continued=True))
    assert order(directory, "t/c") == ["t/a", "t/b", "t/c"]
    directory.listed(page("t/", "t/b", "t/d"))
    assert (order(directory, "t/d"), directory.find("b", "t/a")) == (["t/b", "t/d"], None)


def test_partitions_listed_one_by_one_in_any_order_make_one_sorted_table():
    directory = Directory()
    for day in (2, 3, 1):
        directory.listed(page(f"t/day={day}/", f"t/day={day}/a"))
    files = directory.find("b", "t/day=3/a")
    assert order(directory, "t/day=3/a") == ["t/day=1/a", "t/day=2/a", "t/day=3/a"]
    assert (files.root, files.partition("t/day=3/a")) == ("t/", (("day", "3"),))


def test_listing_one_partition_again_changes_that_partition_alone():
    directory = Directory()
    files = directory.listed(page("t/", "t/day=1/a", "t/day=2/a", "t/day=2/b", "t/day=3/a"))
    assert directory.listed(page("t/day=2/", "t/day=2/b", "t/day=2/c")) is files
    assert order(directory, "t/day=1/a") == ["t/day=1/a", "t/day=2/b", "t/day=2/c", "t/day=3/a"]
    assert directory.find("b", "t/day=2/a") is None


def test_a_listing_with_a_delimiter_says_nothing_of_the_folders_below():
    directory = Directory()
    directory.listed(page("t/", "t/a", "t/day=1/a"))
    directory.listed(page("t/", "t/b", delimiter="/"))
    assert order(directory, "t/b") == ["t/b", "t/day=1/a"]


def test_the_work_for_partitions_listed_out_of_order_grows_about_as_their_number():
    def calls(count):
        directory, made = Directory(), 0

        def count_call(*_):
            nonlocal made
            made += 1

        pages = [page(f"t/day={day}/", f"t/day={day}/a") for day in Random(1).sample(range(count), count)]
        sys.setprofile(count_call)
        try:
            for each in pages:
                directory.listed(each)
                directory.find("b", each.objects[0].key).in_order(Order.LARGEST_FIRST)
        finally:
            sys.setprofile(None)
        return made

    assert calls(2000) < 11 * calls(200)


def test_each_order_follows_the_files_as_they_change():
    directory = Directory()
    sized = [Listed(f"t/part.{number}", size, "e", 0) for number, size in ((1, 5), (10, 7), (2, 6))]
    files = directory.listed(Page("b", "t/", "", sized, (), "", False, False))
    assert order(directory, "t/part.1", Order.NATURAL) == ["t/part.1", "t/part.2", "t/part.10"]
    assert order(directory, "t/part.1", Order.LARGEST_FIRST) == ["t/part.10", "t/part.2", "t/part.1"]
    files.add("t/part.1", 8)
    assert order(directory, "t/part.1", Order.LARGEST_FIRST) == ["t/part.1", "t/part.10", "t/part.2"]


def test_a_listing_of_some_of_a_tables_files_leaves_the_order_of_its_metadata():
    directory = Directory()
    directory.offer(FileList("b", "t/", ["t/day=2/a", "t/day=1/a"], [9, 9], [(), ()]))
    directory.listed(page("t/day=1/", "t/day=1/a"))
    assert order(directory, "t/day=1/a") == ["t/day=2/a", "t/day=1/a"]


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
