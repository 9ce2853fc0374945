"""Rendering of Jinja templates as self-contained HTML pages."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from enginewatch.agent.presentation import estimates, formatting

STATIC_DIRECTORY = Path(__file__).with_name("static")
CHART_SCRIPT_PATHS = ("echarts/echarts.common.min.js", "charts.js")  # relative to `STATIC_DIRECTORY`


class Script(NamedTuple):
    path: str
    text: str
    digest: str  # base64 of the SHA-256, for a Content-Security-Policy and to version the URL


@cache
def load_chart_scripts() -> list[Script]:
    """Return the scripts that draw the plots, in the order in which they must run."""
    texts = {path: (STATIC_DIRECTORY / path).read_text(encoding="utf-8") for path in CHART_SCRIPT_PATHS}
    return [
        Script(path, text, b64encode(sha256(text.encode()).digest()).decode()) for path, text in texts.items()
    ]


def create_template_environment(*packages: str) -> Environment:
    """Return an environment that loads the templates of `packages`, and then the shared templates."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, "enginewatch.agent.presentation")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        formatting=formatting,
        load_chart_scripts=load_chart_scripts,
        format_number=formatting.format_number,
        render_number_estimate=estimates.render_number_estimate,
        render_date_estimate=estimates.render_date_estimate,
    )
    return environment


def write_page(path: Path, template_name: str, **variables: object) -> None:
    """Render the shared template `template_name` with `variables`, and write the page to `path`."""
    page = create_template_environment().get_template(template_name).render(variables)
    path.write_text(page, encoding="utf-8", errors="replace")
