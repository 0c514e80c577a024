import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core import display
from warpwatch.core.errors import BadInput
from warpwatch.core.text import MAX_NAME, clean_name, from_spreadsheet_safe, spreadsheet_safe
from warpwatch.core.times import parse_duration


@given(st.text(st.characters(), max_size=400) | st.text("\x00\x1b\udc80a", min_size=250, max_size=300))
def test_any_name_becomes_storable_and_stays_so(name):
    cleaned = clean_name(name)
    assert len(cleaned.encode().decode()) <= MAX_NAME
    assert min(cleaned, default=" ") >= " "
    assert clean_name(cleaned) == cleaned


def test_ordinary_names_are_verbatim_and_long_ones_stay_apart():
    assert clean_name('lr=3e-4,"naïve" <b>|x 学習') == 'lr=3e-4,"naïve" <b>|x 学習'
    assert clean_name("x" * 300 + "a") != clean_name("x" * 300 + "b")


@given(st.text("'=+-@ a"))
def test_spreadsheet_escape_disarms_formulas_and_reads_back(text):
    assert not spreadsheet_safe(text).lstrip().startswith(("=", "+", "-", "@"))
    assert from_spreadsheet_safe(spreadsheet_safe(text)) == text


@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999))
def test_duration_parts_add_up(hours, minutes, ms):
    assert parse_duration(f"{hours}H {minutes}m{ms}ms") == pytest.approx(
        hours * 3600 + minutes * 60 + ms / 1000
    )


@pytest.mark.parametrize("text", ["", "10", "m", "-5s", "5 years", "1e9s", "٣s"])
def test_what_is_not_a_duration_gets_examples(text):
    with pytest.raises(BadInput, match="such as 500ms"):
        parse_duration(text)


def test_unknown_is_a_dash_and_a_little_is_not_zero():
    assert [show(None) for show in (display.hours, display.percent, display.size)] == ["-"] * 3
    assert (display.hours(0.0008), display.hours(12345.6)) == ("0.0008", "12,346")
    assert (display.duration(0.5), display.size(1536)) == ("500 ms", "1.5 KiB")
