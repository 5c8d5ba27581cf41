"""Writes a plan as a Python package that runs without gpurt."""

from gpurt.tools.export.codegen.folder import check_replaceable, package_name, replace_folder
from gpurt.tools.export.codegen.package import package_files

__all__ = ["check_replaceable", "package_files", "package_name", "replace_folder"]
