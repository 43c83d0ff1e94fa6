"""`python -m tests.picture` draws docs/browse.svg: the browser on the demo's snapshot."""

import re
import tempfile
from pathlib import Path

import flowstate.testing
from tests.browsing import browse
from tests.manual import ROOT, as_on_a_fixed_day

PICTURE = ROOT / "docs/browse.svg"


def draw(folder):
    async def look(user):
        await user.sees("3 keys")
        await user.press("end")
        await user.sees("-4100", "reminder")
        return user.app.export_screenshot(title="flowstate browse demo.flowstate cart")

    flowstate.testing.make_demo(snapshot := folder / "demo.flowstate")
    picture = browse(look, str(snapshot), "cart", size=(120, 16))
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)  # A picture fetches nothing.
    picture = re.sub(r"terminal-\d+", "terminal", picture)
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]+\+00:00", as_on_a_fixed_day, picture)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PICTURE.write_text(draw(Path(scratch)))
