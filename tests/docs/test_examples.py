import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_example_detects_turbine_fault_on_faulty_engine_only(capsys):
    runpy.run_path(str(ROOT / "examples/detect_turbine_fault.py"), run_name="__main__")

    alerts = re.findall(r"engine (\d) (\w+) \((\w+)\):", capsys.readouterr().out)
    assert set(alerts) == {("2", "shift", "turbine")}


def test_documented_monitor_example_raises_exceedance(capsys):
    page = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")

    exec(re.search(r"## Monitor.*?```python\n(.*?)```", page, re.DOTALL)[1], {})

    assert capsys.readouterr().out.startswith("exceedance critical ")
