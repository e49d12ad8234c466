"""The rows of a Parquet file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ragen.env.data.files import open_bytes
from ragen.env.data.rows import Column, Row, positions
from ragen.errors import DataError


def read_parquet_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    import pyarrow.parquet  # slow to import, and only this format needs it

    with open_bytes(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            names = file.schema_arrow.names
            name_of = {column: names[at] for column, at in positions(names, columns, str(path)).items()}
            batches = file.iter_batches(batch_size=1024, columns=list(set(name_of.values())), use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, start=1):
                yield Row(f"{path}, row {number}", {column: record[name] for column, name in name_of.items()})
        except (pyarrow.ArrowException, OSError) as error:
            raise DataError(f"{path} is not a whole Parquet file. Download or export it again. ({error})") from None
