"""Following an engine through a hint's steps, on a clock of the test's own."""

from outrider.metrics import Metrics
from outrider.prefetch.hints.course import PASSED_SECONDS, TRAILING_SECONDS, Course, Stage
from outrider.prefetch.hints.plans import Plan
from outrider.prefetch.ledger import Account, Ledger


def course(ahead: int) -> Course:
    """One file of 100 steps of 100 bytes, of which the first 10 and another 10 are wanted."""
    ledger = Ledger(1 << 20, lambda extent: None, Metrics())
    made = Course(Account(ledger), Account(ledger))
    made.stages.append(Stage.NEW)
    steps = [(n, [(n * 100, n * 100 + 10), (n * 100 + 50, n * 100 + 60)]) for n in range(100)]
    made.opened(0, Plan(10_000, steps))
    top_up(made, ahead)
    return made


def top_up(course: Course, ahead: int) -> None:
    while course.ahead < ahead:
        assert course.advance()


def visit(course: Course, step: int, now: float) -> None:
    course.read(0, step * 100, step * 100 + 10, now)


def unread(course: Course) -> list[int]:
    return sorted(index for (_, index), step in course.live.items() if step.read_at is None)


def test_a_reader_that_pauses_keeps_what_lies_ahead_of_it():
    paused = course(4)
    visit(paused, 0, now=0)
    paused.sweep(1000)
    assert unread(paused) == [1, 2, 3]


def test_skipped_steps_are_given_up_once_no_reader_is_coming():
    skipping = course(6)
    visit(skipping, 0, now=0)
    visit(skipping, 4, now=0)
    skipping.sweep(PASSED_SECONDS / 2)
    assert unread(skipping) == [1, 2, 3, 5]
    skipping.sweep(PASSED_SECONDS)
    assert (unread(skipping), skipping.ahead) == ([5], 1)


def test_a_slow_thread_behind_the_others_keeps_its_steps():
    threads = course(8)
    visit(threads, 6, now=0)
    visit(threads, 0, now=0)
    threads.sweep(TRAILING_SECONDS / 2)
    assert unread(threads) == [1, 2, 3, 4, 5, 7]
    threads.sweep(TRAILING_SECONDS)
    assert unread(threads) == [7]


def test_a_second_reader_gets_its_share_of_the_window():
    two = course(2)
    visit(two, 0, now=0)
    visit(two, 50, now=0)
    top_up(two, 4)
    assert unread(two) == [1, 2, 51, 52]


def test_a_cursor_that_the_engine_has_left_behind_fetches_no_more():
    jumped = course(2)
    visit(jumped, 50, now=0)
    jumped.sweep(PASSED_SECONDS)
    top_up(jumped, 3)
    assert unread(jumped) == [51, 52, 53]


def test_gaps_that_the_engine_reads_across_are_fetched_too():
    merging = course(2)
    merging.read(0, 0, 60, now=0)
    top_up(merging, 2)
    assert [list(merging.live[0, index].pending) for index in (0, 1, 2)] == [[], [(100, 160)], [(200, 260)]]
