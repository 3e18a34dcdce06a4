"""When a recording was made, by its header or its name."""

import contextlib
import re
from datetime import datetime

DATE_IN_NAME = re.compile(r"(?<![0-9])((?:19|20)\d\d)([-_. ]?)(\d\d)\2(\d\d)(?:\d{6}|\d{9})?(?![0-9A-Za-su-z])")
"""A year, a month and a day. A time of day may follow at once, or after a `T`."""


def date_in_name(name: str) -> datetime | None:
    """As in `VID-20190714-WA0003.mp4` or `2019-07-14 18.30.05.mov`. Messengers remove the date from the header."""
    for year, _, month, day in DATE_IN_NAME.findall(name):
        with contextlib.suppress(ValueError):
            date = datetime(int(year), int(month), int(day))
            if date <= datetime.now():  # Otherwise it is some other number.
                return date
    return None
