import json
import re

from tffair.reporting.findings import percent


def test_the_tutorials_steps_do_what_it_says(tutorial):
    folder, _, printed = tutorial
    _, _, audit, debias, verify, _, gate, _, _, client, _, monitor = printed
    assert "This gap exceeds the noise" in audit
    assert re.match("The gap in FMR is (closed|narrower)", debias)
    assert verify.endswith("Decision: match\n")
    point = json.loads((folder / "runs/fair/report.json").read_text())["operating_points"][0]
    assert re.search(rf"all pairs +{percent(point['fmr'])} +{percent(point['fnmr'])}", gate)
    assert client == "[True]\n[False]\n"
    assert monitor.startswith(
        "No alarm. The log does not show an FMR above the promised 1.00%.\n1,200 attempts"
    )
    assert "tffair_promise_broken 0.0" in (folder / "watch/metrics.prom").read_text()
