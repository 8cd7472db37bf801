import numpy as np

import qlab
from support.commands import qlab_command
from support.jupyterlab import browser_page


def test_the_report_opens_with_no_network_and_no_console_error(tmp_path):
    np.save(tmp_path / "x.npy", qlab.examples.samples().x[:20])
    options = ("--data", tmp_path / "x.npy", "--twin", "digits-float", "-o", tmp_path / "r.html")
    assert qlab_command("report", "digits-int8", *options).status == 0
    messages, requests = [], []
    with browser_page() as page:
        page.context.set_offline(True)
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())
        assert page.locator("h2").all_inner_texts() == [
            "Findings",
            "Size",
            "Graph",
            "Ranges",
            "Profile",
            "Ranking",
        ]
        assert "65,472 multiply-adds" in page.locator("#Size").inner_text()
        assert "wasted-codes" in page.locator("article").first.inner_text()
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 500)") == [True] * 3
    assert not messages
    assert [url for url in requests if not url.startswith("data:")] == [
        (tmp_path / "r.html").as_uri()
    ]


def test_a_report_needs_only_the_model(tmp_path):
    qlab.report(qlab.examples.load("digits-qdq"), tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text("utf-8").count("<h2>") == 4
