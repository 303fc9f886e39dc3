"""Tables built by hand from the Iceberg and Delta specifications, for what the Python writers cannot make.

Each builder returns {key: bytes}. test_readers.py has a real reader confirm what the tables hold.
"""

import bz2
import io
import json
import struct
import uuid
import zlib
from urllib.parse import quote

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap

ROWS = 100
FILES = 4
DELETED_ROWS = (0, 7)  # of each data file
_SYNC = bytes(range(16))
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"

COMPRESS = {
    "null": bytes,
    "deflate": lambda block: zlib.compress(block, wbits=-15),
    "bzip2": bz2.compress,
    "zstandard": lambda block: pa.compress(block, "zstd", asbytes=True),
    "snappy": lambda block: pa.compress(block, "snappy", asbytes=True) + struct.pack(">I", zlib.crc32(block)),
}


def amounts(file):
    return range(file * ROWS, (file + 1) * ROWS)


LIVE_SUM = sum(a for file in range(FILES) for row, a in enumerate(amounts(file)) if row not in DELETED_ROWS)


def parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


def with_ids(*columns):
    """A Parquet file from (name, field id, values)."""
    arrays = [pa.array(values) for _, _, values in columns]
    fields = [
        pa.field(name, array.type, metadata={"PARQUET:field_id": str(field_id)})
        for (name, field_id, _), array in zip(columns, arrays, strict=True)
    ]
    return parquet(pa.table(arrays, schema=pa.schema(fields)))


def vector(rows):
    """A deletion vector as both formats frame it: length, magic, a 64-bit Roaring bitmap, checksum."""
    body = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(rows).serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


# Avro and Iceberg


def encode(schema, *values):
    sink = io.BytesIO()
    parsed = fastavro.parse_schema(schema)
    for value in values:
        fastavro.schemaless_writer(sink, parsed, value)
    return sink.getvalue()


def container(schema, count, block, codec="deflate", header=None):
    header = {"avro.schema": json.dumps(schema), "avro.codec": codec, **(header or {})}
    head = b"Obj\x01" + encode({"type": "map", "values": "string"}, header) + _SYNC
    return head + encode("long", count) + encode("bytes", COMPRESS.get(codec, bytes)(block)) + _SYNC


def _record(name, *fields):
    optional = {"default": None}
    return {
        "type": "record",
        "name": name,
        "fields": [
            {
                "name": field,
                "field-id": field_id,
                "type": kind,
                **(optional if isinstance(kind, list) else {}),
            }
            for field_id, field, kind in fields
        ],
    }


_DATA_FILE = _record(
    "r2",
    (134, "content", "int"),
    (100, "file_path", "string"),
    (101, "file_format", "string"),
    (102, "partition", _record("r102", (1000, "part", ["null", "long"]))),
    (103, "record_count", "long"),
    (104, "file_size_in_bytes", "long"),
    (135, "equality_ids", ["null", {"type": "array", "items": "int", "element-id": 136}]),
    (143, "referenced_data_file", ["null", "string"]),
    (144, "content_offset", ["null", "long"]),
    (145, "content_size_in_bytes", ["null", "long"]),
)
ENTRY = _record(
    "manifest_entry",
    (0, "status", "int"),
    (1, "snapshot_id", ["null", "long"]),
    (3, "sequence_number", ["null", "long"]),
    (4, "file_sequence_number", ["null", "long"]),
    (2, "data_file", _DATA_FILE),
)
_MANIFEST_FILE = _record(
    "manifest_file",
    *((500, "manifest_path", "string"), (501, "manifest_length", "long"), (502, "partition_spec_id", "int")),
    *((517, "content", "int"), (515, "sequence_number", "long"), (516, "min_sequence_number", "long")),
    *((503, "added_snapshot_id", "long"), (504, "added_files_count", "int")),
    *((505, "existing_files_count", "int"), (506, "deleted_files_count", "int")),
    *((512, "added_rows_count", "long"), (513, "existing_rows_count", "long")),
    *((514, "deleted_rows_count", "long"), (520, "first_row_id", ["null", "long"])),
)
_SCHEMA = {
    "type": "struct",
    "schema-id": 0,
    "fields": [
        {"id": 1, "name": "part", "required": False, "type": "long"},
        {"id": 2, "name": "amount", "required": False, "type": "long"},
    ],
}
_SPEC = [{"source-id": 1, "field-id": 1000, "name": "part", "transform": "identity"}]


def entry(path, size=1000, part=0, status=1, content=0, **rest):
    file = {"content": content, "file_path": path, "file_format": "PARQUET", "partition": {"part": part}}
    return {"status": status, "data_file": {**file, "record_count": ROWS, "file_size_in_bytes": size, **rest}}


def manifest(entries, codec="deflate", version=2):
    deletes = any(each["data_file"]["content"] for each in entries)
    header = {"schema": json.dumps(_SCHEMA), "partition-spec": json.dumps(_SPEC), "partition-spec-id": "0"}
    header |= {"format-version": str(version), "content": "deletes" if deletes else "data"}
    return container(ENTRY, len(entries), encode(ENTRY, *entries), codec, header)


def manifest_list(manifests, version=2):
    """From (path, length, content). Delete manifests get the later sequence number, so that they apply."""
    records = [
        {field["name"]: 0 for field in _MANIFEST_FILE["fields"]}
        | {"manifest_path": path, "manifest_length": length, "content": content, "added_snapshot_id": 1}
        | {"sequence_number": 1 + content, "min_sequence_number": 1 + content}
        | {"added_files_count": FILES, "added_rows_count": FILES * ROWS}
        for path, length, content in manifests
    ]
    header = {"format-version": str(version)}
    return container(_MANIFEST_FILE, len(records), encode(_MANIFEST_FILE, *records), header=header)


def table_metadata(location, list_path, version=2, **changes):
    snapshot = {"snapshot-id": 1, "sequence-number": 2, "timestamp-ms": 1, "manifest-list": list_path}
    snapshot |= {"summary": {"operation": "overwrite"}, "schema-id": 0}
    table = {
        "format-version": version,
        "table-uuid": str(uuid.UUID(int=1)),
        "location": location,
        "last-sequence-number": 2,
        "last-updated-ms": 1,
        "last-column-id": 2,
        "schemas": [_SCHEMA],
        "current-schema-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": _SPEC}],
        "default-spec-id": 0,
        "last-partition-id": 1000,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "default-sort-order-id": 0,
        "current-snapshot-id": 1,
        "snapshots": [snapshot],
    }
    if version == 3:
        table["next-row-id"] = FILES * ROWS
        snapshot |= {"first-row-id": 0, "added-rows": FILES * ROWS}
    return json.dumps(table | changes).encode()


def iceberg_with_deletes(bucket, root, kind, codec="deflate"):
    """`kind` is "position" or "equality" (v2), or "vector" (v3). The live amounts add up to LIVE_SUM."""
    url, version = f"s3://{bucket}/{root}", 3 if kind == "vector" else 2
    objects, data, deletes, blobs = {}, [], [], []
    puffin = b"PFA1"
    for file in range(FILES):
        path, name = f"{url}data/{file}.parquet", f"data/{file}-deletes.parquet"
        body = objects[f"data/{file}.parquet"] = with_ids(
            ("part", 1, [file] * ROWS), ("amount", 2, amounts(file))
        )
        data.append(entry(path, len(body), file))
        about = {"part": file, "record_count": len(DELETED_ROWS)}
        if kind == "position":
            paths = [path] * len(DELETED_ROWS)
            objects[name] = with_ids(("file_path", 2147483546, paths), ("pos", 2147483545, DELETED_ROWS))
            deletes.append(entry(url + name, len(objects[name]), content=1, **about))
        elif kind == "equality":
            objects[name] = with_ids(("amount", 2, [amounts(file)[row] for row in DELETED_ROWS]))
            deletes.append(entry(url + name, len(objects[name]), content=2, equality_ids=[2], **about))
        else:
            blob = vector(DELETED_ROWS)
            about |= {"content_offset": len(puffin), "content_size_in_bytes": len(blob)}
            about |= {"file_format": "PUFFIN", "referenced_data_file": path}
            deletes.append(entry(f"{url}data/deletes.puffin", content=1, **about))
            properties = {"referenced-data-file": path, "cardinality": str(len(DELETED_ROWS))}
            blobs.append(
                {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
                | {"offset": len(puffin), "length": len(blob), "properties": properties}
            )
            puffin += blob
    if blobs:
        footer = json.dumps({"blobs": blobs}).encode()
        objects["data/deletes.puffin"] = (
            puffin + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
        )
        for each in deletes:
            each["data_file"]["file_size_in_bytes"] = len(objects["data/deletes.puffin"])
    listed = []
    for content, entries in enumerate((data, deletes)):
        name = f"metadata/a-m{content}.avro"
        objects[name] = manifest(entries, codec, version)
        listed.append((url + name, len(objects[name]), content))
    objects["metadata/snap-1.avro"] = manifest_list(listed, version)
    objects["metadata/v1.metadata.json"] = table_metadata(url[:-1], f"{url}metadata/snap-1.avro", version)
    return {root + name: body for name, body in objects.items()}


# Delta

_TEXTS = pa.map_(pa.string(), pa.string())
_NAMES = pa.list_(pa.string())
_TIMED = [("path", pa.string()), ("modificationTime", pa.int64())]
_VECTOR = pa.struct(
    [
        *(("storageType", pa.string()), ("pathOrInlineDv", pa.string())),
        *(("offset", pa.int32()), ("sizeInBytes", pa.int32()), ("cardinality", pa.int64())),
    ]
)
_CHECKPOINT = pa.schema(
    {
        "add": pa.struct(
            [
                *_TIMED,
                *(("partitionValues", _TEXTS), ("size", pa.int64()), ("dataChange", pa.bool_())),
                *(("stats", pa.string()), ("deletionVector", _VECTOR)),
            ]
        ),
        "metaData": pa.struct(
            [
                *(("id", pa.string()), ("schemaString", pa.string()), ("partitionColumns", _NAMES)),
                ("format", pa.struct([("provider", pa.string()), ("options", _TEXTS)])),
                ("configuration", _TEXTS),
            ]
        ),
        "protocol": pa.struct(
            [
                *(("minReaderVersion", pa.int32()), ("minWriterVersion", pa.int32())),
                *(("readerFeatures", _NAMES), ("writerFeatures", _NAMES)),
            ]
        ),
        "sidecar": pa.struct([*_TIMED, ("sizeInBytes", pa.int64())]),
        "checkpointMetadata": pa.struct([("version", pa.int64())]),
    }
)


def commit(*actions):
    return "".join(json.dumps(action) + "\n" for action in actions).encode()


def checkpoint(*actions):
    return parquet(pa.Table.from_pylist(list(actions), _CHECKPOINT))


def add(path, size=1000, part=0, **rest):
    known = {"path": path, "size": size, "modificationTime": 1, "dataChange": True}
    values = {"col-part": None if part is None else str(part)}
    return {"add": {**known, "partitionValues": values, "stats": json.dumps({"numRecords": ROWS}), **rest}}


def remove(path):
    return {"remove": {"path": path, "deletionTimestamp": 1, "dataChange": True}}


def delta_metadata(amount="amount"):
    def field(name, number, physical):
        mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": physical}
        return {"name": name, "type": "long", "nullable": True, "metadata": mapping}

    schema = {"type": "struct", "fields": [field("part", 1, "col-part"), field(amount, 2, "col-amount")]}
    return {
        "metaData": {
            "id": str(uuid.UUID(int=1)),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(schema),
            "partitionColumns": ["part"],
            "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"},
        }
    }


def z85(data):
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(_Z85[word // 85**place % 85] for word in words for place in reversed(range(5)))


def delta_with_vectors(root, kind):
    """Adds files, checkpoints them as `kind` ("single", "parts" or "v2"), deletes rows and renames a column.

    The first commit is gone, so a reader needs the checkpoint. The column `amount` adds up to LIVE_SUM.
    """
    features = ["deletionVectors", "columnMapping", *(["v2Checkpoint"] if kind == "v2" else [])]
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    head = [{"protocol": {**versions, "readerFeatures": features, "writerFeatures": features}}]
    head.append(delta_metadata("before"))
    objects, adds, changes = {}, [], []
    for file in range(FILES):
        name = f"a b/{file}%.parquet"
        objects[name] = with_ids(("col-amount", 2, amounts(file)))
        adds.append(add(quote(name), len(objects[name]), file))
        identity, blob = uuid.UUID(int=(file + 1) * 7**44), vector(DELETED_ROWS)
        objects[f"dv/deletion_vector_{identity}.bin"] = b"\x01" + blob
        descriptor = {"storageType": "u", "pathOrInlineDv": "dv" + z85(identity.bytes), "offset": 1}
        descriptor |= {"sizeInBytes": len(blob) - 8, "cardinality": len(DELETED_ROWS)}
        changes += [
            remove(quote(name)),
            add(quote(name), len(objects[name]), file, deletionVector=descriptor),
        ]
    stem, pointer = f"_delta_log/{1:020}.checkpoint", {"version": 1, "size": FILES + 2}
    if kind == "single":
        objects[f"{stem}.parquet"] = checkpoint(*head, *adds)
    elif kind == "parts":
        objects[f"{stem}.{1:010}.{2:010}.parquet"] = checkpoint(*head, *adds[:2])
        objects[f"{stem}.{2:010}.{2:010}.parquet"] = checkpoint(*adds[2:])
        pointer["parts"] = 2
    else:
        body = objects["_delta_log/_sidecars/one.parquet"] = checkpoint(*adds)
        sidecar = {"sidecar": {"path": "one.parquet", "sizeInBytes": len(body), "modificationTime": 1}}
        name = f"{stem}.{uuid.UUID(int=9)}.json"
        objects[name] = commit({"checkpointMetadata": {"version": 1}}, *head, sidecar)
        about = {"sizeInBytes": len(objects[name]), "modificationTime": 1}
        pointer["v2Checkpoint"] = {"path": name.removeprefix("_delta_log/"), **about}
    objects["_delta_log/_last_checkpoint"] = json.dumps(pointer).encode()
    objects[f"_delta_log/{1:020}.json"] = commit(*adds)
    objects[f"_delta_log/{2:020}.json"] = commit(*changes)
    objects[f"_delta_log/{3:020}.json"] = commit(delta_metadata("amount"))
    return {root + name: body for name, body in objects.items()}
