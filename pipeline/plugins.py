"""Find a package's modules, so that a new reader, edge type or task is listed nowhere."""

import pkgutil
from importlib import import_module
from types import ModuleType


def module_names(package: str) -> list[str]:
    """None of them is imported."""
    return sorted(module.name for module in pkgutil.iter_modules(import_module(package).__path__))


def modules_with(attribute: str, package: str) -> list[ModuleType]:
    modules = (import_module(f"{package}.{name}") for name in module_names(package))
    return [module for module in modules if hasattr(module, attribute)]
