import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortstress.errors import BadInput
from ortstress.scenario.sources import (
    bundled_scenarios,
    parse_setting,
    read_variants,
    scenario_data,
    tree_of,
    variants_of,
)
from ortstress.scenario.tree import parse_tree

CLEAN = """\
name: no
sessions:
  main:
    model: builtin:mlp
    options: {enable_profiling: true, intra_op_num_threads: 2}
    guard: drain
    tolerance: {rtol: 0.001}
actors:
  callers: {threads: 10, steps: [run, {sleep: 2ms}]}
search:
  budget: 20s
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *settings):
        path = tmp_path / "ré sumé.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_variants(path, [parse_setting(each) for each in settings])

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t# note\n"),
        CLEAN.replace("10", '"10"').replace("true", "Yes").replace("0.001", "1e-3"),
        CLEAN.replace("10", "1e1").replace("20s", "20 s").replace("2ms", "0.002"),
        CLEAN.replace("guard: drain", "Guard: DRAIN").replace("[run", "[Run").replace("enable_prof", "enable-prof"),
        "x-base: &base {guard: drain, model: other}\n" + CLEAN.replace("guard: drain", "<<: *base"),
        f"---\n{CLEAN}...\n",
    ],
)
def test_the_ways_people_write_it_mean_the_same(load, content):
    assert load(content)[0].scenario == load(CLEAN)[0].scenario
    assert load(content)[0].scenario.name == "no"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("guard:", "gaurd:", r":6: sessions.main.gaurd: unknown key.*Did you mean 'guard'"),
        ("drain", "drian", r":6: sessions.main.guard: .*Did you mean 'drain'"),
        ("intra_op_num_threads", "intra_threads", r":5: .*Did you mean 'intra_op_num_threads'"),
        ("[run", "[rnu", r":9: actors.callers.steps\[0\]: .*Did you mean 'run'"),
        ("{threads", "{session: mian, threads", r":9: actors.callers.session: .*Did you mean 'main'"),
        ("    model: builtin:mlp\n", "", r":3: sessions.main: the key 'model' is missing"),
        ("    guard: drain\n", "    guard: drain\n    guard: none\n", r":7: guard: given twice; the first is at .*:6"),
        ("    guard", "\tguard", r":6: this line has a tab"),
        ("20s", "soon", r":11: search.budget: 'soon' is not a duration"),
        ("20s", "1,5s", r":11: .*no commas"),
        ("10", "1.5", r":9: .*not a whole number"),
        ("10", "100000", r":9: .*The limit is 255"),
        ("10,", "200, repeat: 100000,", r":8: actors: .*the limit is 1,000,000"),
        ("true", "maybe", r":5: .*neither true nor false"),
        ("[run,", "[[run,", r":9: not valid YAML"),
        ("[run", "[{run: {profile: true}}", r"Add `api: c`"),
        ("[run", "[replay", r"cuda or webgpu"),
        ("search:", "---\nsearch:", r"a second YAML document"),
        ("search:", "matrix: {sessions.mian.guard: [none]}\nsearch:", r":10: .*Did you mean 'main'"),
        ("search:", "known: [{when: {sessions.main.gaurd: none}}]\nsearch:", r":10: .*Did you mean 'guard'"),
        (CLEAN, f"```yaml\n{CLEAN}```", r":1: .*Markdown code fence"),
        (CLEAN, "# nothing\n", r"the scenario is empty"),
    ],
)
def test_a_mistake_names_file_line_key_and_remedy(load, old, new, message):
    with pytest.raises(BadInput, match=message) as caught:
        load(CLEAN.replace(old, new))
    assert "ré sumé.yaml:" in str(caught.value)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BOMB, "aliases expand"),
        ("a: &a [*a]", "no finished"),
        ("a: " + "[" * 100_000, "nested more than"),
        ("#" * (2 << 20), "1 MiB at most"),
        ("- 1\n" * 200_000, ":1: this is a list, and a scenario is a mapping"),
        (f"seed: [{'1,' * 400_000}]", ":1: the scenario has over 200,000 values"),
        (CLEAN + "matrix:\n" + "".join(f"  k{n}: 1\n" for n in range(300)), "over 256 keys"),
        (CLEAN + f"matrix:\n  ? {'a.' * 5000}\n  : 1", "nested more than"),
        (CLEAN + f"matrix: {{seed: {list(range(20))}, name: {list(range(20))}}}", "400 combinations"),
        (CLEAN.replace("no\n", "caf\xe9\n").encode("latin-1"), "Save the file as UTF-8"),
    ],
    ids=["aliases", "cycle", "nesting", "size", "list", "values", "matrix keys", "dots", "matrix", "latin-1"],
)
def test_what_is_past_a_limit_is_refused(load, content, message):
    with pytest.raises(BadInput, match=message):
        load(content)


LONG_COMMENT = f"# {'-' * 40_000}\n"


@pytest.mark.parametrize("name", bundled_scenarios())
def test_a_long_text_which_another_parser_reads_means_the_same(name):
    text = bundled_scenarios()[name].read_text() + "x-more: &a [~, '', '1', \"\\n\", b:c, {<<: {d: e}}]\nx-again: *a\n"
    assert parse_tree(text + LONG_COMMENT, name, is_file=True) == parse_tree(text, name, is_file=True)


def test_a_mistake_in_a_long_text_gets_the_same_advice(load):
    with pytest.raises(BadInput, match=":6: this line has a tab"):
        load(CLEAN.replace("    guard", "\tguard") + LONG_COMMENT)


def test_of_merged_mappings_the_first_wins():
    tree = parse_tree("{<<: [{a: 1}, {a: 2, b: 2, c: 2}], c: 3}", "test")
    assert tree.plain() == {"a": "1", "b": "2", "c": "3"}


def test_thousands_of_known_entries_are_not_each_read_for_every_other(load):
    entries = "".join(f"- {{match: m{n}, when: {{seed: {n}}}}}\n" for n in range(3000))
    assert [entry.match for entry in load(f"{CLEAN}seed: 7\nknown:\n{entries}")[0].known] == ["m7"]


MATRIX = CLEAN + "matrix: {sessions.*.guard: [none, drain], seed: [1, 2]}\n"


def test_the_matrix_multiplies_out(load):
    assert [v.label for v in load(MATRIX)] == [f"guard={g} seed={s}" for g in ("none", "drain") for s in (1, 2)]


@pytest.mark.parametrize("key", ["sessions.*.guard", "sessions.main.guard"])
def test_set_beats_the_matrix(load, key):
    variants = load(MATRIX, f"{key}=double_checked", "sessions.main.config.session.use_x=1")
    assert [v.scenario.sessions["main"].guard for v in variants] == ["double_checked"] * 2
    assert variants[0].scenario.sessions["main"].config == {"session.use_x": "1"}


def test_known_applies_only_where_its_conditions_hold(load):
    variants = load(MATRIX + "known: [{kind: crash, match: abrt, when: {sessions.main.guard: NONE, seed: [2, 3]}}]")
    assert [v.is_known("crash", "SIGABRT in run") for v in variants] == [False, True, False, False]
    assert not variants[1].is_known("hang", "SIGABRT") and not variants[1].is_known("crash", "SIGSEGV")


@pytest.mark.parametrize("name", bundled_scenarios())
def test_bundled_scenarios_survive_being_written_out(name, tmp_path):
    for variant in read_variants(name):
        (again,) = variants_of(tree_of(scenario_data(variant.scenario), "copy"), tmp_path)
        assert again.scenario == variant.scenario


WORDS = re.findall(r"\w+|\W", MATRIX)


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(WORDS) - 1),
            st.sampled_from([*WORDS, "", "*a", "&a", "!x", "?", "~"]) | st.text(max_size=3),
        ),
        max_size=3,
    )
)
def test_a_damaged_scenario_is_read_or_refused_and_never_crashes(tmp_path_factory, changes):
    words = list(WORDS)
    for place, word in changes:
        words[place] = word
    with contextlib.suppress(BadInput):
        assert variants_of(parse_tree("".join(words), "damaged", is_file=True), tmp_path_factory.getbasetemp())
