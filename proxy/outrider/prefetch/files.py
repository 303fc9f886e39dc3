"""The files of each table in reading order, as listings and table metadata gave them."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from outrider.formats.tables import Partition
from outrider.s3.listings import Page

# What the directory may hold, counting each key's text and its place in the indexes.
# That is about 120,000 files with keys of 100 characters; later files are read without cross-file prefetch.
DIRECTORY_BYTES = 32 << 20
_FILE_OVERHEAD = 170
MAX_TABLES = 1024


@dataclass(slots=True, eq=False)
class FileList:
    """One table's data files. It only ever grows, so an index stays valid."""

    bucket: str
    root: str
    keys: list[str]
    sizes: Sequence[int]
    partitions: Sequence[Partition] | None = None
    # From table metadata: each column's current name, and the schema keys or paths of its leaves.
    columns: Mapping[str, tuple[str, ...]] | None = None
    weight: int = field(default=0, init=False)

    def partition(self, index: int) -> Partition:
        """A file's partition values: as its table's metadata gave them, else from Hive-style folders."""
        return folder_partition(self.keys[index]) if self.partitions is None else self.partitions[index]


def folder_partition(key: str) -> Partition:
    if "=" not in key:
        return ()
    pairs = (folder.partition("=") for folder in key.split("/")[:-1])
    return tuple((column, value) for column, equals, value in pairs if equals)


def table_root(key: str) -> str:
    """The folder of a key or prefix, without Hive partitions."""
    folder = key[: key.rfind("/") + 1]
    equals = folder.find("=")
    return folder if equals < 0 else folder[: folder.rfind("/", 0, equals) + 1]


def is_data(key: str, root: str, size: int) -> bool:
    """False for folder markers and for what Hadoop's convention hides: `_SUCCESS`, `.crc`, `_temporary/`."""
    inner = "/" + key[len(root) :]
    if size == 0 or inner.endswith("/"):
        return False
    if "/_" not in inner and "/." not in inner:
        return True
    return not any(part[:1] in ("_", ".") and "=" not in part for part in inner.split("/"))


class Directory:
    """Finds a key's table and its place there. The list that named a key last wins."""

    def __init__(self) -> None:
        self._tables: OrderedDict[tuple[str, str], FileList] = OrderedDict()
        self._places: dict[str, dict[str, tuple[FileList, int]]] = {}
        self._unsorted: set[FileList] = set()
        self._weight = 0

    def find(self, bucket: str, key: str) -> tuple[FileList, int] | None:
        while self._unsorted:
            files = self._unsorted.pop()
            pairs = sorted(zip(files.keys, files.sizes, strict=True))
            self.offer(FileList(files.bucket, files.root, [key for key, _ in pairs], [n for _, n in pairs]))
        places = self._places.get(bucket)
        return places.get(key) if places else None

    def offer(self, files: FileList) -> FileList:
        """Take a whole table. Returns the list now in force: the old one, if nothing has changed."""
        old = self._tables.get((files.bucket, files.root))
        if old is not None:
            self._forget(old)
            if (old.keys, old.sizes, old.partitions) == (files.keys, files.sizes, files.partitions):
                files = old
        files.weight = 0
        self._tables[files.bucket, files.root] = files
        self._index(files, 0)
        return files

    def listed(self, page: Page) -> FileList | None:
        """Take one page of a listing. Returns the table's list if this page starts it afresh."""
        root = _listed_root(page)
        found = [item for item in page.objects if is_data(item.key, root, item.size)]
        if not found:
            return None
        keys, sizes = [item.key for item in found], [item.size for item in found]
        files = self._tables.get((page.bucket, root))
        if files is not None:
            place = self._places.get(page.bucket, {}).get(keys[0])
            if place is not None and place[0] is files:
                if len(found) == 1 and (page.truncated or page.prefix == keys[0]):
                    return None  # a probe for whether the folder or the key exists
            elif isinstance(files.sizes, list) and files.partitions is None and _carries_on(page):
                if files.weight < DIRECTORY_BYTES:
                    first = len(files.keys)
                    if files.keys and keys[0] < files.keys[-1]:
                        self._unsorted.add(files)  # partitions are listed side by side, and read in order
                    files.keys += keys
                    files.sizes += sizes
                    self._tables.move_to_end((page.bucket, root))
                    self._index(files, first)
                return None
        return self.offer(FileList(page.bucket, root, keys, sizes))

    def _index(self, files: FileList, first: int) -> None:
        places = self._places.setdefault(files.bucket, {})
        before = files.weight
        for index in range(first, len(files.keys)):
            if files.weight >= DIRECTORY_BYTES:
                files.keys = files.keys[:index]
                files.sizes = files.sizes[:index]
                files.partitions = files.partitions and files.partitions[:index]
                break
            key = files.keys[index]
            places[key] = files, index
            files.weight += len(key) + _FILE_OVERHEAD
        self._weight += files.weight - before
        while len(self._tables) > 1 and (self._weight > DIRECTORY_BYTES or len(self._tables) > MAX_TABLES):
            self._forget(next(iter(self._tables.values())))

    def _forget(self, files: FileList) -> None:
        del self._tables[files.bucket, files.root]
        self._unsorted.discard(files)
        self._weight -= files.weight
        places = self._places.get(files.bucket, {})
        for key in files.keys:
            place = places.get(key)
            if place is not None and place[0] is files:
                del places[key]
        if not places:
            self._places.pop(files.bucket, None)


def _carries_on(page: Page) -> bool:
    """A later page, or another partition's folder."""
    return page.continued or bool(page.after) or "=" in page.prefix


def _listed_root(page: Page) -> str:
    """Engines list a folder with or without its closing slash."""
    folder = page.prefix + "/"
    objects = page.objects
    if objects and objects[0].key.startswith(folder) and objects[-1].key.startswith(folder):
        return table_root(folder)
    return table_root(page.prefix)
