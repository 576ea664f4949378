"""Files and frames, as people have them, into clean arrays."""

from knightian.readers.draws import as_sample, read_draws
from knightian.readers.mappings import columns_among
from knightian.readers.payoffs import PayoffTable, payoff_table
from knightian.readers.psa import Psa, psa_tables
from knightian.readers.sample import Sample
from knightian.readers.sources import as_pandas, read_table

__all__ = [
    "PayoffTable",
    "Psa",
    "Sample",
    "as_pandas",
    "as_sample",
    "columns_among",
    "payoff_table",
    "psa_tables",
    "read_draws",
    "read_table",
]
