"""What a user should hear once, however many models they load."""

import functools
import logging


@functools.cache
def say_once(message: str) -> None:
    logging.getLogger("gpurt").warning(message)  # The level that shows when logging has not been set up.
