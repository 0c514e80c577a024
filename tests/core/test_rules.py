from datetime import date

import pytest

from warpwatch.core.errors import BadInput
from warpwatch.core.figures.prices import Exemption
from warpwatch.core.rules import Rules


@pytest.mark.parametrize(
    ("names", "fault"),
    [
        ({"cluster": "east"}, "names nothing"),
        ({"job": ""}, "empty job"),
        ({"job": "", "user": "ann"}, "empty job"),
    ],
)
def test_an_exemption_that_picks_out_no_work_is_refused(names, fault):
    with pytest.raises(BadInput, match=f"exemption 1 .*{fault}"):
        Rules(exempt=[Exemption(reason="standby", until=date(2030, 1, 1), **names)]).check()
