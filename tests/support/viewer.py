"""One tab of `mastos view`, without a browser, and synthetic results for it to show."""

import html
import re
import uuid

import numpy as np
import pandas as pd

import mastos
from mastos.view.journal import Reviewer
from mastos.view.server import make_app
from mastos.view.viewer import open_viewer
from tests.support.images import mass, save
from tests.support.nuclei import planted
from tests.support.slides import write_svs

HERE = {"Origin": "http://localhost"}


class Tab:
    def __init__(self, folder, name="Test", aided=True, case=0):
        self.name = uuid.uuid4().hex
        self.client = make_app(open_viewer(folder, Reviewer(name, aided)), "token").test_client()
        self.session, self.case = self.get("session").json, self.get("cases").json[case]["key"]
        self.picture = self.now["pictures"][0]["key"]

    def get(self, path, **options):
        return self.client.get(f"/token/{path}", **options)

    def of_picture(self, path):
        return self.get(f"cases/{self.case}/{self.picture}/{path}")

    @property
    def now(self):
        return self.get(f"cases/{self.case}").json

    def send(self, kind, id_=None, headers=HERE, **facts):
        body = {"id": id_ or uuid.uuid4().hex, "tab": self.name, "case": self.case, "subject": self.picture}
        return self.client.post("/token/events", json=body | {"edit": {"kind": kind, **facts}}, headers=headers)

    @property
    def account(self):
        return self.get(f"cases/{self.case}/account").json

    @property
    def report(self):
        """Its text, without tags or pictures."""
        with self.get(f"cases/{self.case}/report") as answer:
            assert answer.status_code == 200, answer.text
            return text_of(answer.text)

    @property
    def cells(self):
        return pd.DataFrame(self.of_picture("cells?right=1e6&bottom=1e6").json)

    def open(self, number):
        self.picture = self.now["pictures"][number]["key"]
        return self.of_picture("size")

    def do(self, kind, **facts):
        answer = self.send(kind, **facts)
        assert answer.status_code == 200, answer.text
        return answer.json["said"]

    def sign(self, **facts):
        self.do("sign", revision=self.now["revision"], **facts)
        return self


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL)).split())


def ring(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def counted(folder, pixels, **options):
    """The results of colour deconvolution on a synthetic slide, whose file lies beside them."""
    mastos.load_model("deconvolution").predict(write_svs(folder / "a.svs", pixels), out=folder / "results", **options)
    return folder / "results"


def with_a_control():
    """A slide with a tumour of 4% on the left, and a control of 70%. Also the tumour's classes."""
    (tumour, _, positive), (control, _, _) = (planted(150, 150, share=s, seed=n) for n, s in enumerate((0.04, 0.7)))
    pixels = np.full((1000, 1000, 3), 243, np.uint8)
    pixels[350:650, 50:350], pixels[350:650, 650:950] = tumour, control
    return pixels, positive


def two_lesions(folder):
    """A synthetic mammogram of 100 mm a side with masses at (120, 250) and (370, 250), and its case table."""
    half = mass()[0]
    half[:5, :5], half[-5:, -5:] = half[5, 5], half[-6, -6]
    pixels = np.pad(np.hstack([half, half]), ((150, 150), (0, 0)), mode="symmetric")
    pixels[:2, :2], pixels[-2:, -2:] = 0, 1
    save(folder / "a.png", np.rint(pixels * 4095).astype(np.uint16))
    boxes = {"box_x": [75, 325], "box_y": 215, "box_width": 90, "box_height": 70}
    return pd.DataFrame({"case_id": "a", "file": str(folder / "a.png"), "spacing_mm": 0.2} | boxes)
