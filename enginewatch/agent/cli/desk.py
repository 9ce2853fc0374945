"""Commands for maintenance control."""

from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer
from typer import Argument, Option

from enginewatch.agent.cli.options import Config, FleetFile, Host, format_examples
from enginewatch.errors import UserError
lazy from enginewatch.agent.config.replay_files import apply_replayed_fleet
lazy from enginewatch.agent.config.settings import load_settings
lazy from enginewatch.agent.console.standalone import serve_directory
lazy from enginewatch.agent.notifications.notification import DeliveryError
lazy from enginewatch.agent.notifications.routes import index_routes_by_name
lazy from enginewatch.agent.notifications.senders import send_test_notification

commands = typer.Typer()


@commands.command("console", epilog=format_examples("console out/demo"))
def serve_console(
    replay_directory: Annotated[
        Path, Argument(metavar="DIR", help="The --out directory of `replay` or `demo`.")
    ] = Path("out/demo"),
    fleet: FleetFile = None,
    config: Config = None,
    data: Annotated[
        str | None, Option(metavar="DIR", help="The database directory; default: the output directory.")
    ] = None,
    host: Host = None,
    port: Annotated[
        int | None, Option(metavar="N", help="The port to serve on.", show_default="6066")
    ] = None,
) -> None:
    """Serve the console over the output of `replay` or `demo`. A worker serves it for live data."""
    settings = load_settings(
        config, input={"fleet": fleet}, worker={"data": data, "host": host, "port": port}
    )
    serve_directory(replay_directory, apply_replayed_fleet(settings, replay_directory))


@commands.command("test-route", epilog=format_examples("test-route --config enginewatch.toml"))
def send_test_alerts(
    name: Annotated[str | None, Argument(help="The route's name. Without it, all routes are tested.")] = None,
    config: Config = None,
) -> None:
    """Send a test alert through a route, and report whether the receiver accepted it."""
    routes = index_routes_by_name(load_settings(config).routes)
    if not routes:
        raise UserError("There are no routes: give --config a file with a [[routes]] table")
    if name and name not in routes:
        raise UserError(f"No route is called {name}. There are: {', '.join(routes)}")
    failures = []
    for route_name in [name] if name else routes:
        try:
            asyncio.run(send_test_notification(routes[route_name]))
        except DeliveryError as error:
            failures.append(f"{route_name}: {error.description}")
        else:
            print(f"{route_name}: delivered")
    if failures:
        raise UserError("; ".join(failures))
