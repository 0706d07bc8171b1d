"""The choice of corpus."""

from typing import Annotated

from pydantic import Field

from mtl_sed.core.settings import AbsolutePath, Settings
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.datasets.custom.reader import Custom
from mtl_sed.datasets.desed import Desed
from mtl_sed.datasets.own_reader import OwnReader
from mtl_sed.datasets.synthetic import Synthetic
from mtl_sed.datasets.tut import Tut


class DatasetSettings(Settings):
    dataset: Annotated[Desed | Tut | Synthetic | Custom | OwnReader, Field(discriminator="name")]
    cache_dir: AbsolutePath

    def read(self) -> Corpus:
        return self.dataset.read(self.cache_dir)
