"""Limits on sizes, checked before any work is done."""

import psutil

ROW_LIMIT = 10**9
FEATURE_LIMIT = 10**6
DENSITY_FEATURE_LIMIT = 50
REPEAT_LIMIT = 1e10  # The sum of weights that count observations.
LEVEL_LIMIT = 10**5
STORED_TREE_LIMIT = 2 * 10**8  # Their splits are numbered in int32.
BYTES_PER_STORED_TREE = 32  # About 16, and as much again while the chunks are joined.
BYTES_PER_TRACE = 400  # Of one draw and class, likewise.


def check_table_size(num_rows: int, num_features: int, name: str = "X") -> None:
    """Refuse a table that is empty, past a limit, or too large to hold as float64."""
    if not (0 < num_rows <= ROW_LIMIT and 0 < num_features <= FEATURE_LIMIT):
        raise ValueError(
            f"{name} has {num_rows:,} rows and {num_features:,} features. Pass from 1 to "
            f"{ROW_LIMIT:,} rows, and from 1 to {FEATURE_LIMIT:,} features."
        )
    what = f"{name}, with {num_rows:,} rows and {num_features:,} features,"
    check_memory(8 * num_rows * num_features, what, "Pass fewer rows at a time.")


def check_stored_trees(num_trees: int, num_classes: int = 0) -> None:
    """Refuse to keep more drawn trees than can be indexed or held."""
    classes = f" / 2 * {num_classes:,} classes" if num_classes > 2 else ""
    what = f"Keeping {num_trees:,} trees (num_chains * num_draws * num_trees{classes})"
    remedy = "Lower num_draws, and raise thin to run as long."
    if num_trees > STORED_TREE_LIMIT:
        raise ValueError(f"{what} passes the limit of {STORED_TREE_LIMIT:,}. {remedy}")
    check_memory(BYTES_PER_STORED_TREE * num_trees, what, remedy)


def check_traces(num_draws: int, num_classes: int) -> None:
    """Refuse to keep more draws than there is room to trace."""
    size = BYTES_PER_TRACE * num_draws * (num_classes if num_classes > 2 else 1)
    check_memory(size, f"Tracing {num_draws:,} draws", "Lower num_draws, and raise thin.")


def check_memory(num_bytes: int, what: str, remedy: str) -> None:
    """Refuse what is larger than all the memory of this machine."""
    total = psutil.virtual_memory().total
    if num_bytes > total:
        raise MemoryError(
            f"{what} needs {num_bytes / 1e9:,.1f} GB, and this machine has {total / 1e9:,.1f} GB. "
            + remedy
        )
