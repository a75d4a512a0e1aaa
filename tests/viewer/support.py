"""A case with known foci, and a pathologist's hands."""

import json
from urllib.parse import parse_qs, urlparse
from urllib.request import Request, urlopen

import numpy as np

from tests.support import FLAT_COLORS
from wsi_engine.synthetic.scn_writer import Scan

SIDE = 1000  # each slide has 0.25 mm² of tissue


def scan_with(*foci):
    labels = np.ones((SIDE, SIDE), np.uint8)
    for left, top, right, bottom in foci:
        labels[top:bottom, left:right] = 3
    return [Scan.of_image(FLAT_COLORS[labels], 5, 5)]


def with_three_foci(lab):
    """P1 has 16%, 4% and 9% of one slide: 14.5% in all."""
    lab.scan("P1/A1.scn", scans=scan_with((100, 100, 500, 500), (700, 700, 900, 900)))
    lab.scan("P1/A2.scn", scans=scan_with((200, 600, 500, 900)))
    lab.run()
    return lab


def ask(server, path, body=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    return json.loads(urlopen(Request(server.address + path, data, headers)).read())


def keys(server):
    return {member.name: member.key for member in server.desk.ledger().members}


def edit(server, name, action, **change):
    path = f"slides/{keys(server)[name]}"
    return ask(server, path, {"version": ask(server, path)["slide"]["version"], "action": action, **change})


def corners(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def view_of(page):
    """Return the x, y and zoom that the address names."""
    return [float(each) for each in parse_qs(urlparse(page.evaluate("location.href")).fragment)["at"][0].split(",")]


def lasso(page, key, *box):
    (x, y, zoom), area = view_of(page), page.locator("#map").bounding_box()
    middle = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    first, *others = ((np.array(corners(*box)) - (x, y)) * 2**zoom + middle).tolist()
    page.keyboard.press(key)
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point, steps=2)
    page.mouse.up()
