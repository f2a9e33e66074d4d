"""Signs that one patient's rows lie on both sides of a split."""

import numpy as np

from unskew.core.notes import Note, NoteKind
from unskew.core.streams import stream
from unskew.data.dataset import Rows

MOST_ROWS, MOST_CELLS, JUDGED_ROWS = 10_000, 1_000_000, 200
NEAR, FAR = 12, 24  # the neighbours between these ranks count as other patients
CHANCE = 0.05  # the most rows that may be expected as close as a near repeat
WARNING_SHARE = 0.3
FEWEST_REPEATS = 10
LABEL_RATIO = 0.25


def near_repeat_notes(pool: Rows, train: np.ndarray, tested: Rows, test: np.ndarray) -> list[str]:
    """`train` and `test` are row numbers. Of a large file the first rows are judged.

    Rows with few possible values coincide by chance. So a near repeat must also give the label
    away, far better than the row's other neighbours do. Sharing a rare category, or a rare
    combination of categories, makes rows close too, and is no sign of one patient.
    """
    limit = min(MOST_ROWS, MOST_CELLS // pool.x.shape[1])
    train = train[train < limit]
    test = stream("near repeats").permutation(test[test < limit])[:JUDGED_ROWS]
    if len(train) <= 2 * FAR or len(test) < FEWEST_REPEATS:
        return []
    x = np.concatenate([pool.x[train], tested.x[test]]).astype(float)
    columns = _table_columns(x)
    fewest = max(FEWEST_REPEATS, WARNING_SHARE * len(test))
    if not columns:
        return []
    neighbours, repeats = _neighbours(*np.split(np.hstack(columns), [len(train)]))
    if repeats.sum() < fewest:
        return []
    shuffled = np.hstack(list(map(stream("chance repeats").permutation, columns)))
    if repeats.sum() - _neighbours(*np.split(shuffled, [len(train)]))[1].sum() < fewest:
        return []
    known, new = pool.y.reshape(len(pool), -1)[train, 0], tested.y.reshape(len(tested), -1)[test, 0]
    gaps = np.abs(known[neighbours] - new[:, None])[repeats]
    gaps = gaps if gaps.dtype.kind == "f" else gaps > 0
    if gaps[:, 0].mean() >= LABEL_RATIO * gaps[:, NEAR:].mean():
        return []
    text = (
        f"About {repeats.mean():.0%} of the test rows nearly repeat a training row. If a patient "
        "has several rows, every score flatters: name the patient's column with --group."
    )
    return [Note(text, NoteKind.DOUBT, "near repeats")]


def _table_columns(x: np.ndarray) -> list[np.ndarray]:
    """Group the inputs by the table's column, and leave out those that mark only a few rows.

    The inputs of one category column stand side by side, and no row has two of them set.
    """
    is_set = x == x.max(0)
    is_marker = (is_set | (x == x.min(0))).all(0)
    groups: list[list[int]] = []
    taken = None  # the rows that the last group has marked, if it holds markers
    for place in np.flatnonzero(~is_marker | (is_set.sum(0) > FAR)).tolist():
        marked = is_set[:, place] if is_marker[place] else None
        if marked is None or taken is None or (taken & marked).any():
            groups.append([place])
            taken = marked
        else:
            groups[-1].append(place)
            taken = taken | marked
    return [x[:, group] for group in groups]


def _neighbours(known: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each new row's nearest known ones, and whether the first is far closer than the rest."""
    squares = np.square(new).sum(1)[:, None] - 2 * new @ known.T + np.square(known).sum(1)
    nearest = np.argpartition(squares, FAR, 1)[:, :FAR]
    squares = np.take_along_axis(squares, nearest, 1)
    logs = np.log(np.maximum(np.sort(squares, 1), 1e-9)) / 2
    # Within a distance r lie about c·r^dimension rows.
    dimension = np.log(FAR / NEAR) / max(np.median(logs[:, -1] - logs[:, NEAR - 1]), 1e-3)
    # Half the distance at most, since in many dimensions a slightly closer row is no repeat.
    repeats = logs[:, 0] - logs[:, NEAR - 1] < min(np.log(CHANCE / NEAR) / dimension, np.log(0.5))
    return np.take_along_axis(nearest, squares.argsort(1), 1), repeats
