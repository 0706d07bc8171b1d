"""The choice of corpus."""

from typing import Annotated

from pydantic import Field

from mtl_sed.data.corpus import Corpus
from mtl_sed.data.custom import Custom
from mtl_sed.data.desed import Desed
from mtl_sed.data.synthetic import Synthetic
from mtl_sed.data.tut import Tut
from mtl_sed.settings import AbsolutePath, Settings


class DatasetSettings(Settings):
    dataset: Annotated[Desed | Tut | Synthetic | Custom, Field(discriminator="name")]
    cache_dir: AbsolutePath

    def read(self) -> Corpus:
        return self.dataset.read(self.cache_dir)
