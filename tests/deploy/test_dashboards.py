import json

from deploy.grafana.dashboards import OUTPUT_DIRECTORY, render_dashboards


def test_dashboard_files_match_generator_output():
    actual_files = {path: path.read_text() for path in OUTPUT_DIRECTORY.iterdir()}

    assert actual_files == render_dashboards(), "run: python -m deploy.grafana.dashboards"


def test_panels_fill_rows_without_overlap():
    for text in render_dashboards().values():
        rectangles = [panel["gridPos"] for panel in json.loads(text)["panels"]]
        cells = [
            (box["x"] + x, box["y"] + y)
            for box in rectangles
            for x in range(box["w"])
            for y in range(box["h"])
        ]

        assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
