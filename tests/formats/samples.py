"""Parquet files for the tests of the footer reader."""

import base64
import functools
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table if isinstance(table, pa.Table) else pa.table(table), sink, **options)
    return sink.getvalue()


@functools.cache
def wide():
    """2,000 columns by 50 row groups."""
    column = pa.array(range(50), pa.int32())
    table = {f"c{index}": column for index in range(2000)}
    return parquet(table, row_group_size=1, compression="none", use_dictionary=False)


class _Kms(pe.KmsClient):
    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)

    def unwrap_key(self, wrapped_key, master_key_identifier):
        return base64.b64decode(wrapped_key)


def encrypted(plaintext_footer):
    configuration = pe.EncryptionConfiguration(
        footer_key="footer", column_keys={"column": ["secret"]}, plaintext_footer=plaintext_footer
    )
    factory = pe.CryptoFactory(lambda _: _Kms())
    properties = factory.file_encryption_properties(pe.KmsConnectionConfig(), configuration)
    return parquet({"open": [1, 2], "secret": [3, 4]}, encryption_properties=properties)
