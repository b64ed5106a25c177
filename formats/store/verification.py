"""Reading all of a trace, for those who must know that a stranger's file is whole."""

import h5py

from timeloom.formats.store.reader import StoreReader

_STRETCH = 1 << 19  # Values read at a time.
_BEST_COMPRESSION = 1100  # Deflate cannot pack more bytes than this into one.


def verify_columns(store: StoreReader) -> None:
    """A profile reads only summaries. Reading the rest makes HDF5 verify each chunk's checksum."""

    def read(name: str, column: object) -> None:
        if isinstance(column, h5py.Dataset):
            own = column.ndim == 1 and not column.is_virtual and not column.external
            fits = column.nbytes <= store.bytes * _BEST_COMPRESSION
            store.check(own and fits, f"{name} is not a column")
            for first in range(0, column.size, _STRETCH):
                column[first : first + _STRETCH]

    try:
        with h5py.File(store.path, "r", locking=False) as file:
            file.visititems(read)
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise store.damaged("one of its tables cannot be read") from error
