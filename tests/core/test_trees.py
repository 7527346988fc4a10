import jax

import jaxem


def test_classes_with_like_fields_never_share_a_compiled_program():
    name_length = jax.jit(lambda node: len(type(node).__name__))
    assert jax.tree.structure(jaxem.Soft()) != jax.tree.structure(jaxem.Hard())
    assert [name_length(each) for each in (jaxem.Bernoulli(), jaxem.Poisson())] == [9, 7]
