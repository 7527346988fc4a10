"""Pictures of fits, on matplotlib. They need the extra `jaxem[plot]`.

Each function draws on the axes `ax`, or on those of a new figure, and returns them.
"""

from jaxem.plot.components import profiles
from jaxem.plot.curves import comparison, convergence, selection
from jaxem.plot.data import clusters, density, states

__all__ = ["clusters", "comparison", "convergence", "density", "profiles", "selection", "states"]
