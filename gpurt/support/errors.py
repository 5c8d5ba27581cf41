"""The one exception that users catch."""


class Error(Exception):
    """A fault that the user can fix. The message says what was expected, what was found and what to do."""


class MissingAttributeError(Error, AttributeError):
    """For `__getattr__`, so that `hasattr` works too."""
