"""Flask-SQLAlchemy: `around` gives each attempt an app context, and with it a session.

DATABASE_URL=postgresql://app:secret@localhost/shop python examples/flask_database.py 8000
curl -X POST localhost:8000/visits/ada
"""

import os
import signal
import sys

from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import make_url

from taskglass import Supervisor

app = Flask(__name__)
url = make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg")
app.config["SQLALCHEMY_DATABASE_URI"] = url
app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {"pool_size": 4, "max_overflow": 0, "pool_pre_ping": True}
db = SQLAlchemy(app)
sup = Supervisor(around=[app.app_context], max_threads=3)  # One connection is left for requests.


class Visit(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    visitor = db.Column(db.Text)


def record_visit(visitor: str) -> None:
    db.session.add(Visit(visitor=visitor))
    db.session.commit()
    # This begins another transaction. The end of the app context gives its connection back.
    print(f"{visitor} has come {Visit.query.filter_by(visitor=visitor).count()} time(s)")


@app.post("/visits/<visitor>")
def visit(visitor: str):
    return {"id": sup.add(record_visit, visitor).id}, 202


@app.get("/pool")
def show_pool():
    return {"in_use": db.engine.pool.checkedout()}


if __name__ == "__main__":
    with app.app_context():
        db.create_all()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Exit with the status 0.
    with sup:
        app.run(port=int(sys.argv[1]) if sys.argv[1:] else 8000, debug=False)
