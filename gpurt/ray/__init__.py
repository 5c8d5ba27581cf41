"""Models on Ray: `predict` for Ray Data, and `application` for Ray Serve."""

import importlib.util

from gpurt.support.errors import Error

if missing := [name for name in ("ray", "pyarrow", "pandas", "fastapi") if not importlib.util.find_spec(name)]:
    raise Error(f'Running on Ray needs {missing[0]}, which is not installed. Run: pip install "gpurt[ray]"')

from gpurt.ray.cluster import init
from gpurt.ray.data import predict
from gpurt.ray.service import application

__all__ = ["application", "init", "predict"]
