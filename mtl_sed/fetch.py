"""Downloading a file once."""

import logging
from pathlib import Path

from mtl_sed.errors import UserError

log = logging.getLogger(__name__)


def fetch(url: str, checksum: str | None, path: Path) -> None:
    """`path` appears only when it is whole and matches the checksum, written as `algorithm:digest`."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    if not path.exists():
        log.info("Downloading %s", url)
    try:
        pooch.retrieve(url, checksum, path.name, path.parent, progressbar=True)
    except ValueError:
        raise UserError(f"{url} does not match its checksum {checksum}, and was not kept") from None
    except OSError as error:
        raise UserError(f"{url} could not be fetched ({error}). A copy from elsewhere can be put at {path}") from None
