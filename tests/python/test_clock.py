"""A template with a stopped clock writes what Python's strftime would on that day."""

import datetime

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from plait.clock import stopped_at

DATE = datetime.date(2024, 7, 6)


def rendered(template, **variables):
    return render_jinja_template([[]], chat_template=template, **variables)[0][0]


@pytest.mark.parametrize(
    "form", ["%d %b %Y", "%Y-%m-%d %H:%M", "%A, %B %-d", "%_d%e%^b", "100%% %%d %%%d", "%Q%n%c", ""]
)
def test_a_format_gives_the_dates_text(form):
    template = f"{{{{ strftime_now({form!r}) + '.' if strftime_now is defined }}}}"
    assert rendered(stopped_at(DATE, template)) == DATE.strftime(form) + "."


def test_a_format_may_be_a_variable_and_the_call_within_a_macro():
    template = "{% macro day() %}{{ strftime_now(form) }}{% endmacro %}{{ day() }}"
    assert rendered(stopped_at(DATE, template), form="%j of %y") == "188 of 24"


@pytest.mark.parametrize("start", ["", "\n", "\n\n a", "  {% if true %}\n b{% endif %}", " c"])
def test_the_rest_of_the_template_is_written_as_before(start):
    template = start + "{{ strftime_now('noon') }}"
    assert rendered(stopped_at(DATE, template)) == rendered(template)
