"""Makes the table: mines llama.cpp's git history and source trees."""

from .update import update

__all__ = ["update"]
