"""Terminal output of untrusted text."""

from rich.console import Console
from rich.text import Text

from enginewatch.agent.presentation.formatting import replace_unprintable


def build_plain_text(console: Console, text: str, style: str = "") -> Text:
    """Return `text` in `style`, without control characters or characters that `console` cannot encode.

    `Text` ignores markup, but passes escape codes through to the terminal.
    """
    return Text(replace_unprintable(text).encode(console.encoding, "replace").decode(console.encoding), style)
