"""Reading the user's files as numbers, and writing results. DuckDB and Arrow are imported only once a file is used."""

from jaxem.cli.tables.columns import Column, flag, name_columns
from jaxem.cli.tables.kept import beside
from jaxem.cli.tables.options import Options, TableError, add_flags
from jaxem.cli.tables.reading import Table, progress_bar, read_table
from jaxem.cli.tables.writing import write_csv

__all__ = [
    "Column",
    "Options",
    "Table",
    "TableError",
    "add_flags",
    "beside",
    "flag",
    "name_columns",
    "progress_bar",
    "read_table",
    "write_csv",
]
