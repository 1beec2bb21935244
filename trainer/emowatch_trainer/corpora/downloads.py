"""Downloads the published files of a corpus, or locates their local copies."""

from collections.abc import Mapping
from pathlib import Path

from emowatch_trainer.errors import TrainerError


def download_files(urls: Mapping[str, str], directory: Path) -> list[Path]:
    """Download `urls`, which are keyed by file name, into `directory`, and return the files' paths.

    An existing file is not downloaded again.

    Raises:
        TrainerError: A download failed.
    """
    import pooch

    for name, url in urls.items():
        try:
            pooch.retrieve(url, known_hash=None, fname=name, path=directory)
        except OSError as error:
            raise TrainerError(
                f"can't download {url} ({error}): get that file another way, "
                f"save it as DIR/{directory.name}/{name} and pass --data DIR"
            ) from error
    return [directory / name for name in urls]


def find_local_files(urls: Mapping[str, str], directory: Path) -> list[Path]:
    """Return the paths in `directory` of the copies of `urls`, which are keyed by file name.

    Raises:
        TrainerError: A file is missing.
    """
    for name, url in urls.items():
        if not (directory / name).is_file():
            raise TrainerError(f"{directory / name} is missing; it is published at {url}")
    return [directory / name for name in urls]
