import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.renaming import Renamer

NESTED = r"((?:[a-z0-9]+_?)+)-\d+"
RULES = [
    (r"(a|b)-\d+", r"\1"),
    (r"(?P<stem>\w+?)_(\d)?", r"\g<stem>/\2\\"),
    (r"(?!a)(.+)-1", r"not-a \g<0>"),
    (r"(.)\1.*", r"twice é\1"),
    (r"a{,2}(b*)", r"\1"),
    (r"(?i)B(\D*)\Z", r"\g<1>0"),
    (r"(\w+)\b.*", r"\1"),
]


@given(st.lists(st.sampled_from(RULES), max_size=4), st.lists(st.text("ab1_-é٣", min_size=1, max_size=5)))
def test_names_are_those_that_pythons_own_expressions_give(rules, names):
    renamer = Renamer(rules)
    for name in names:
        matches = (found.expand(new) for match, new in rules if (found := re.fullmatch(match, name)))
        assert renamer.rename(name) == (next(matches, name) or name)


def test_nested_repeats_get_the_right_answer_on_long_names():
    renamer, long = Renamer([(NESTED, r"\1"), (r"(a|aa)+c|(a+)b", r"\2!")]), "a" * 200
    assert [renamer.rename(long + end) for end in ("", "-12", "b")] == [long, long, f"{long}!"]


@pytest.mark.parametrize(("match", "end"), [(r"(?=a)(a|aa)+", "b"), (r"(a|aa)+", "é")])
def test_a_match_that_would_never_end_keeps_the_name_and_says_so(match, end, caplog):
    name = "a" * 200 + end
    assert Renamer([(match, "renamed")]).rename(name) == name
    assert "rule 1 takes too long" in caplog.text
