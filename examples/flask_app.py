"""A Flask application, with no event loop of its own. Ctrl-C or SIGTERM lets its jobs finish.

python examples/flask_app.py 8000
curl -X POST localhost:8000/welcome/ada

The status page is on port 9464, or on STATUS_PORT. FLASK_DEBUG=1 turns on the reloader.
"""

import os
import signal
import sys
import time

from flask import Flask, abort
from werkzeug.serving import is_running_from_reloader

from taskglass import Supervisor, TaskSpec
from taskglass_status import StatusServer


def send_welcome(user: str) -> None:
    time.sleep(0.5)
    print(f"welcomed {user}")


def refresh_cache() -> None:
    print(f"refreshed the cache in process {os.getpid()}")


welcome = TaskSpec.restartable(send_welcome, max_retries=3)
sup = Supervisor(
    specs=[TaskSpec.periodic(refresh_cache, every=30)],
    subscribers=[StatusServer(port=int(os.environ.get("STATUS_PORT", 9464)))],
)
app = Flask(__name__)


@app.post("/welcome/<user>")
def start_welcome(user: str):
    return {"id": sup.add(welcome, user).id}, 202


@app.get("/tasks/<task_id>")
def show_task(task_id: str):
    info = sup.info(task_id) or abort(404)
    return {"state": info.state, "outcome": info.outcome}


def serve(port: int, debug: bool) -> None:
    if debug and not is_running_from_reloader():
        # This process only restarts the one that serves, so it starts no supervisor.
        signal.signal(signal.SIGINT, lambda *_: None)  # Or Ctrl-C would make it kill that one.
        app.run(port=port, debug=True)
    else:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Exit with the status 0.
        with sup:  # A reload leaves the block too.
            app.run(port=port, debug=debug)
            sup.request_shutdown()  # Flask swallows Ctrl-C, so the block would wait for jobs.


if __name__ == "__main__":
    serve(int(sys.argv[1]) if sys.argv[1:] else 8000, debug=app.debug)
