"""Lets PyIceberg write, into a local folder, a table whose metadata holds s3:// paths."""

from pathlib import Path

from pyarrow.fs import LocalFileSystem
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO, _pyarrow_to_schema_without_ids
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata


class FolderIO(PyArrowFileIO):
    def __init__(self, folder: Path, location: str):
        super().__init__()
        self.folder, self.location = folder, location

    def new_input(self, location):
        path = self.folder / location.removeprefix(self.location + "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return PyArrowFile(location, str(path), LocalFileSystem())

    new_output = new_input


class FolderCatalog(NoopCatalog):
    """One table, whose metadata files are numbered from metadata/v1.metadata.json."""

    def __init__(self, folder: Path, location: str):
        super().__init__("folder")
        self._io = FolderIO(folder, location)
        self._version = 0

    def create(self, arrow_schema, partition_by, **properties):
        schema = _pyarrow_to_schema_without_ids(arrow_schema)
        metadata = new_table_metadata(
            schema, UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER, self._io.location, properties
        )
        table = Table(("folder", "table"), metadata, self._write(metadata), self._io, self)
        table.update_spec().add_identity(partition_by).commit()
        return table

    def commit_table(self, table, requirements, updates):
        metadata = update_table_metadata(table.metadata, updates)
        return CommitTableResponse(metadata=metadata, metadata_location=self._write(metadata))

    def _write(self, metadata):
        self._version += 1
        location = f"{self._io.location}/metadata/v{self._version}.metadata.json"
        ToOutputFile.table_metadata(metadata, self._io.new_output(location))
        return location
