"""The error for invalid values in a form or in the body of an API request."""

from enginewatch.errors import UserError


class InvalidFieldsError(UserError):
    """Some fields are invalid. `messages` tells the user what to enter, keyed by field name."""

    def __init__(self, /, **messages: str) -> None:
        super().__init__(" ".join(f"`{name}`: {message}" for name, message in messages.items()))
        self.messages = messages
