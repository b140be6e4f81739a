import re

import meteor2
from tests.manual import PAGES


def test_the_lift_by_target_table_is_what_compare_gives():
    text = PAGES["README.md"].path.read_text()
    header, _, *rows = re.search(r"(?m)^\| Targets \|.*\n(\|.*\n)+", text)[0].splitlines()
    told = {
        (target, lift): support.strip()
        for _, targets, *supports, _ in (row.split("|") for row in rows)
        for target in re.findall(r"`(.+?)`", targets)
        for lift, support in zip(re.findall(r"`(.+?)`", header), supports, strict=True)
    }
    cells = meteor2.compare_lifts()["cells"]
    assert told == {(cell["target"], cell["lift"]): cell["support"] for cell in cells}
    assert {cell["precision"] for cell in cells} == {"int8"}
