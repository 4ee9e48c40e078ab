"""The one error that the engine passes on to the user."""


class InputError(Exception):
    """Bad input or an impossible request. It names the thing, the cause and the way out."""
