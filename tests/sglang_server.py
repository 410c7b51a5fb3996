"""SGLang's web application on loopback, with a script for its scheduler: sglang_server.py FOLDER --port N."""

import importlib.util
import sys
from pathlib import Path

import uvicorn

folder, _, port = sys.argv[1:]
package = Path(__file__).parents[1] / "parity" / "backends" / "worker" / "__init__.py"
spec = importlib.util.spec_from_file_location("parity_worker", package)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
model = {
    "name": folder,
    "folder": folder,
    "files": [each.name for each in Path(folder).iterdir()],
    "config": {"vocab_size": 1 << 20},
    "states_context": True,
    "trust_remote_code": False,
    "sglang_args": [],
}
app = importlib.import_module("parity_worker.sglang_app").App(model)
app.activate()
uvicorn.run(app.asgi, host="127.0.0.1", port=int(port), lifespan="off", access_log=False)
