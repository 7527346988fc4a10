"""How the work is cut to fit a multiprocessor, and which problems can be."""

from dataclasses import dataclass

from jaxem.kernels.fused.features import CHUNK, Features, Levels, Picked

ROWS = 64
"""The rows in a block: the height of a tensor-core product."""

WIDTHS = (16, 32, 64)
MULTIPROCESSORS = 132
SHARED_BYTES = 227 * 1024


@dataclass(frozen=True)
class Tiles:
    """The sizes that affect speed and not the result. Vary those of `default_tiles` with `dataclasses.replace`."""

    components: int
    """The components in a tile, which one program holds: 16, 32 or 64. Several tiles take two sweeps."""
    held: int
    """The chunks of features kept in shared memory between the two products. The others are built twice."""
    stages: int = 2
    """The blocks of rows that a program loads ahead."""
    programs: int = MULTIPROCESSORS
    """The programs in a launch, shared among the tiles. Best a multiple of those that the card runs at once."""
    run: int = 1024
    """The blocks summed in registers before the sum is set aside, so that no float32 sum grows long."""
    segment: int = 2**23
    """The most floats in an array that has an entry per row: a padded copy of rows, or the tiles' shares of them."""

    def __post_init__(self) -> None:
        if self.components not in WIDTHS or min(self.held, self.stages, self.programs, self.run, self.segment) < 1:
            raise ValueError(f"A tile has 16, 32 or 64 components, and the other sizes are positive, unlike {self}.")


def default_tiles(n_columns: int, n_components: int, features: Features) -> Tiles | None:
    """The widest tiles that are of use and fit, or None if none do."""
    n_chunks = features.n_chunks(n_columns)
    for width in reversed(WIDTHS):
        # A thread holds 1/128 of the sums, counts and scores. A few spills cost less than twice the tiles.
        kept = (n_chunks + 2) * ROWS * width // 128
        if kept > 192 or (width > WIDTHS[0] and n_components <= width // 2):
            continue
        registers = min(256, 40 + kept * 3 // 2 + 32 * isinstance(features, Picked))  # As ptxas allots them, roughly.
        for held in range(n_chunks, 0, -1):
            if resident := SHARED_BYTES // shared_bytes(n_columns, features, Tiles(width, held)):
                return Tiles(width, held, programs=MULTIPROCESSORS * min(resident, 2**16 // (128 * registers)))
    return None


def fits(n_columns: int, n_components: int, features: Features, tiles: Tiles | None = None) -> bool:
    """Whether a Hopper card has room for this problem. Any number of rows will do."""
    # One asynchronous copy moves at most 256 columns.
    if n_columns > 256 or (isinstance(features, Levels) and max(features.sizes) > 256):
        return False
    tiles = tiles or default_tiles(n_columns, n_components, features)
    return tiles is not None and shared_bytes(n_columns, features, tiles) <= SHARED_BYTES


def shared_bytes(n_columns: int, features: Features, tiles: Tiles) -> int:
    """A bound on a program's shared memory."""
    places = CHUNK * features.n_chunks(n_columns)
    # Two bfloat16 halves take the room of one float32.
    floats = (places + ROWS) * tiles.components + ROWS * (tiles.held * CHUNK + tiles.stages * round_up(n_columns, 8))
    if isinstance(features, Picked):
        pickers_and_rows = len(features.operands(n_columns)[0]) * places + features.n_halves * ROWS
        floats += pickers_and_rows * round_up(n_columns, 16) // 2
    return 4 * floats + 2048  # Barriers, and what the driver reserves.


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
