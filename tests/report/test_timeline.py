import itertools

from hypothesis import given
from hypothesis import strategies as st
from support.lab import scenario

from ortstress.report.drawing import draw
from ortstress.report.timeline import Span, Timeline, chrome_trace, timeline_of


def steps(*stretches):
    return Timeline("a trial", None, [Span("step", lane, "run (input 0)", *times) for lane, *times in stretches])


def events_of(timeline):
    return [event for event in chrome_trace([timeline])["traceEvents"] if event["ph"] == "X"]


def cross(one, other):
    return one["tid"] == other["tid"] and one["ts"] < other["ts"] < one["ts"] + one["dur"] < other["ts"] + other["dur"]


@given(st.lists(st.tuples(st.just("lane"), st.integers(0, 20), st.integers(0, 20)), max_size=12))
def test_spans_on_one_track_nest_or_avoid_each_other(stretches):
    events = events_of(steps(*stretches))
    assert len(events) == len(stretches)
    assert not any(cross(*pair) for pair in itertools.permutations(events, 2))


def test_the_asynchronous_runs_of_one_thread_get_lanes_of_their_own(lab):
    step = {"run_async": {"keep": ["inputs", "options"]}}
    outcome = lab.run(lab.prepare(scenario([step] * 3, options={"intra_op_num_threads": 2})))
    for number, call in enumerate(call for call in outcome.history.calls if call.thread == 0):
        call.begin, call.end = 1000 * number, 1000 * number + 1500
    assert [span.lane for span in timeline_of(outcome, None).spans] == ["t0", "t0 (2)", "t0"]


def test_a_label_is_whole_or_a_whole_word_or_absent():
    bars = draw(steps(("a", 0, 900), ("a", 900, 90), ("a", 990, 10))).bars["a"]
    assert [bar.label for bar in bars] == ["run (input 0)", "run", ""]


def test_a_long_sample_is_cut_to_where_its_threads_overlap():
    alone = [("a", 10 * number, 10) for number in range(300)]
    together = [("b", 2005 + 10 * number, 10) for number in range(8)]
    drawing = draw(steps(*alone, *together))
    assert len(drawing.bars["b"]) >= 7 and drawing.microseconds < 200


def test_a_narrow_bar_has_its_label_beside_it_if_there_is_room():
    bars = draw(steps(("a", 0, 5), ("a", 500, 5), ("a", 510, 490))).bars["a"]
    assert [bar.label_beside for bar in bars] == ["run (input 0)", "", ""]
