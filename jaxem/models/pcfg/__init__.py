"""Probabilistic context-free grammars."""

from jaxem.models.pcfg.model import PCFG
from jaxem.models.pcfg.notation import Grammar
from jaxem.models.pcfg.params import PCFGParams
from jaxem.models.pcfg.parses import Tree

__all__ = ["PCFG", "Grammar", "PCFGParams", "Tree"]
