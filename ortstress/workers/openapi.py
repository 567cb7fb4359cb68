"""A script that writes an app's OpenAPI document to a file. It runs in the app's interpreter, and sends no request."""

import functools
import importlib
import inspect
import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    module, name, target = sys.argv[1:]
    sys.path.insert(0, os.getcwd())
    app = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    if inspect.isfunction(app) and not inspect.signature(app).parameters:
        app = app()
    if hasattr(app, "openapi_schema"):
        # FastAPI has the first, and Litestar the second.
        document = app.openapi() if hasattr(app, "openapi") else app.openapi_schema.to_schema()
        Path(target).write_text(json.dumps(document, default=str), encoding="utf-8")
