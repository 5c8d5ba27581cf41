"""A survey as one HTML file that needs no other. What comes from the model is data, which the script sets as text."""

import base64
import hashlib
import importlib.resources
import json
from dataclasses import asdict
from pathlib import Path
from string import Template

from gpurt.support.files import draft_of
from gpurt.tools.inspection.layers import RUNNERS
from gpurt.tools.inspection.layout import lay_out
from gpurt.tools.inspection.survey import Survey


def write_page(found: Survey, path: Path) -> None:
    with draft_of(path, "model.html") as draft:
        folder = importlib.resources.files(__package__)
        page, style, script = ((folder / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
        shown = {"survey": asdict(found), "layout": asdict(lay_out(found.layers)), "runners": RUNNERS}
        data = json.dumps(shown, default=str)  # Element types go by name.
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        text = Template(page).substitute(style=style, script=script, digest=digest, data=data.replace("<", r"\u003c"))
        draft.write_bytes(text.encode())
