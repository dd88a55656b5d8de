"""Settings of the classifier on tabular features."""

from typing import Literal

from pydantic import Field, PositiveFloat

from mastos.runtime.settings import Settings

Family = Literal["svm", "naive_bayes", "logistic", "random_forest"]
Kernel = Literal["linear", "sigmoid", "radial"]


class ClassifierSettings(Settings):
    classifiers: tuple[Family, ...] = Field(default=("svm", "naive_bayes", "logistic", "random_forest"), min_length=1)
    """Those that nested cross-validation chooses among."""
    blend: bool = True
    """Also offer a weighted mean of the classifiers."""
    inner_folds: int = Field(default=5, ge=2, le=20)
    max_correlation: float = Field(default=0.8, gt=0, le=1)
    lasso_folds: int = Field(default=10, ge=2, le=20)
    smote: bool = True
    svm_kernels: tuple[Kernel, ...] = Field(default=("linear", "sigmoid", "radial"), min_length=1)
    svm_costs: tuple[PositiveFloat, ...] = Field(default=(0.01, 0.1, 1, 10), min_length=1)
    logistic_costs: tuple[PositiveFloat, ...] = Field(default=(0.001, 0.003, 0.01, 0.03, 0.1, 1), min_length=1)
    trees: int = Field(default=200, ge=10, le=5000)
    min_stability: float = Field(default=0.75, gt=0, lt=1)
    """The least ICC under mask perturbation, where features were measured with one."""
