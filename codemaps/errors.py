"""Errors that a user can cause. Each message is one line that names the cause and the remedy."""


class CodemapsError(Exception):
    """Base of every error that Codemaps raises on purpose."""


class InputError(CodemapsError, ValueError):
    """An argument or an input file cannot be used as given."""


class ImageError(InputError):
    """An image cannot be decoded, or is past a limit."""


class NotFoundError(CodemapsError, FileNotFoundError):
    """A store, file or indexed image is not there."""


class ExistsError(CodemapsError, FileExistsError):
    """Going on would overwrite something."""


class StoreError(CodemapsError):
    """A store cannot be read or written."""


class CorruptionError(StoreError):
    """Stored bytes differ from what was committed."""


class StaleError(StoreError):
    """A part that this reader or writer counted on was merged away or collected by someone else."""
