"""Stops the clock from which a chat template gets the date."""

import datetime
import functools
import json
import re
import string

CLOCK = "strftime_now"  # the function that templates call

DIRECTIVE = re.compile(r"%[-_0^#]*\d{0,2}[EO]?[A-Za-z]")
PERCENT = "\ue002"  # a character for private use, which no format has


@functools.cache
def stopped_at(date: datetime.date, template: str) -> str:
    """The template behind a macro of the clock's name, since transformers passes on no function."""
    if CLOCK not in template:
        return template

    directives = {f"%{letter}" for letter in string.ascii_letters}
    directives.update(DIRECTIVE.findall(template))
    changes = [(each, date.strftime(each)) for each in sorted(directives)]
    changes = [("%%", PERCENT), *((old, new) for old, new in changes if "%" not in new)]
    filters = "".join(f" | replace({json.dumps(old)}, {json.dumps(new)})" for old, new in changes)
    body = f"{{{{ format{filters} | replace({json.dumps(PERCENT)}, '%') }}}}"

    # Jinja drops the line break, and trims the template's first line as it would have.
    return f"{{% macro {CLOCK}(format) %}}{body}{{% endmacro %}}\n{template}"
