"""Components that regress their columns on something: on covariates, or on hidden factors."""

from jaxem.families.linear.factors import FactorAnalyzer, FactorAnalyzerParams
from jaxem.families.linear.regression import LinearRegression, LinearRegressionParams

__all__ = ["FactorAnalyzer", "FactorAnalyzerParams", "LinearRegression", "LinearRegressionParams"]
