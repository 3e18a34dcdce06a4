"""What phones and cameras say of their files: dates, Live Photos and chapters."""

from datetime import datetime

import pytest
from mamba_vmr.media.dates import date_in_name


def names(hits):
    return [hit.video.name for hit in hits]


@pytest.mark.parametrize(
    "name",
    [
        "VID-20190714-WA0003.mp4",
        "PXL_20190714_183005123.mp4",
        "VID20190714183005.mp4",
        "20190714T183005.mkv",
        "Screen Recording 2019-07-14 at 18.30.05.mov",
    ],
)
def test_a_date_in_a_name(name):
    assert date_in_name(name) == datetime(2019, 7, 14)


@pytest.mark.parametrize(
    "name", ["1920x1080.mp4", "20191399.mp4", "420190714.mp4", "20990101.mp4", "2019-0714.mp4", "20190714ab3f.mp4"]
)
def test_other_numbers_are_no_date(name):
    assert date_in_name(name) is None


def test_without_a_date_in_the_header_the_name_decides(footage, indexed):
    (footage / "red.mp4").rename(footage / "VID-20190714-WA0003.mp4")
    indexed.add()
    assert set(names(indexed.search("a ball", after="2019-07-14", before="2019-07-15"))) == {"VID-20190714-WA0003.mp4"}
