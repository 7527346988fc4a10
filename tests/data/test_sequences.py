import jax
import numpy as np
import pytest

import jaxem
from jaxem.data.intake import take_in
from jaxem.data.layout import lay_out
from jaxem.data.sequences import as_sequences, in_form_of

MODEL = jaxem.HMM(jaxem.Poisson(), 3)
PARTS = [[1, 2, 3], [4], [5, 6]]
FORMS = {
    "list": jaxem.Sequences(PARTS),
    "concatenated": jaxem.Sequences.concatenated(np.arange(1, 7), [3, 1, 2]),
    "padded": jaxem.Sequences.padded([[1, 2, 3], [4, -1, -1], [5, 6, -1]], [3, 1, 2]),
}


def listed(sequences):
    return [each.tolist() for each in sequences]


@pytest.mark.parametrize("form", FORMS)
def test_it_reads_like_a_list(form):
    sequences = FORMS[form]
    assert listed(sequences) == listed(sequences.packed()) == PARTS
    assert sequences[-1].tolist() == PARTS[-1]
    assert listed(sequences[::-2]) == PARTS[::-2]
    assert listed(jax.jit(lambda each: each)(sequences)) == PARTS


@pytest.mark.parametrize(("shape", "lengths"), [((5,), [5]), ((5, 2), [5]), ((3, 5, 2), [5] * 3)])
def test_an_array_is_one_sequence_unless_it_has_three_axes(shape, lengths):
    sequences = as_sequences(np.zeros(shape))
    assert sequences.lengths.tolist() == lengths
    assert in_form_of(np.zeros(shape), sequences).shape == shape


@pytest.mark.parametrize(
    "lengths", [[1, 2, 5000] + [3] * 5000, np.arange(2, 41).repeat(1000), np.geomspace(1, 1e5, 200).astype(int)]
)
def test_few_tables_hold_little_more_than_the_steps(lengths):
    model, total = MODEL.resized(32), np.sum(lengths)
    tables = lay_out(model, take_in(model, jaxem.Sequences.concatenated(np.zeros(total, np.int8), lengths)))
    assert len(tables) <= 6
    assert sum(table.size for table in tables) <= 1.6 * total
    assert sum(table.lengths.sum() for table in tables) == total


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxem.Sequences([]), "no sequences"),
        (lambda: jaxem.Sequences([[1], []]), "Sequence 1 has no steps"),
        (lambda: jaxem.Sequences([np.ones((2, 2)), np.ones((2, 3))]), r"Sequence 1 has shape \(2, 3\)"),
        (lambda: jaxem.Sequences.concatenated([1, 2], [1, 2]), "add up to 3"),
        (lambda: jaxem.Sequences.concatenated([1, 2], [2, 0]), "Sequence 1 has no steps"),
        (lambda: jaxem.Sequences.concatenated([1, 2], [1.0, 1.0]), "whole numbers"),
        (lambda: jaxem.Sequences.padded([[1, 2]], [3]), "length 3, in 2 steps"),
        (lambda: jaxem.fit(MODEL, PARTS, weights=np.ones(6)), "3 sequences"),
        (lambda: jaxem.fit(MODEL, PARTS, labels=[[0, 0], [0, 0], [0, 0]]), "same lengths"),
        (lambda: jaxem.fit(MODEL, PARTS, labels=[[0, 0, 0], [0], [0, 3]]), "sequence 2, step 1 has 3"),
        (lambda: jaxem.fit(MODEL, [[1, 2, 3], [4], [5, -6]]), "-6 at sequence 2, step 1"),
    ],
)
def test_faults_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_mixture_refuses_sequences():
    with pytest.raises(TypeError, match="use an HMM"):
        jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 2), FORMS["list"])
