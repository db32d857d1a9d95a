"""The one exception that means "the input is wrong", and helpers that word it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in a file, option or workspace. The message names the place, the cause and the mend."""


@contextmanager
def blame(problem: str, mend: str = "", kind: type[UserError] = UserError) -> Iterator[None]:
    """Report whatever a library raises over a user's file or model name as a `UserError` about `problem`."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except RecursionError:
        raise kind(f"{problem}: it is nested hundreds of levels deep, or more. {mend}".strip()) from None
    except Exception as error:
        lines = str(error).strip().splitlines()
        cause = f"no {error} entry" if isinstance(error, KeyError) else lines[0] if lines else type(error).__name__
        raise kind(f"{problem}: {cause.rstrip('.')}. {mend}".strip()) from error


def listing(items: Sequence[str], limit: int = 20) -> str:
    """Join the first `limit` items for a message, and count the rest."""
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
