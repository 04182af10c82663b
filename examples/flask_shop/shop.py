"""A shop built on Flask and SQLAlchemy.

docs/flask.md explains it. To run it:

    export DASHBOARD_PASSWORD=secret
    python shop.py
    gunicorn --preload --workers 2 shop:site
    sidework run shop:app
"""

import os

from flask import Flask, current_app, request
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker
from werkzeug.middleware.dispatcher import DispatcherMiddleware

import sidework
import sidework.web
from sidework.contrib.sqlalchemy import Outbox


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str]
    paid: Mapped[bool] = mapped_column(default=False)


engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///shop.sqlite3"))
sessions = sessionmaker(engine)

site = Flask(__name__)
app = sidework.App()
Outbox(app, Base.metadata, engine)

dashboard = sidework.web.wsgi(app, password=os.environ["DASHBOARD_PASSWORD"])
site.wsgi_app = DispatcherMiddleware(site.wsgi_app, {"/jobs": dashboard})


@app.around_run
def app_context(job):
    with site.app_context():
        yield


@app.job
def charge(order_id: int) -> None:
    with sessions.begin() as session:
        session.get_one(Order, order_id).paid = True
        current_app.logger.info("Charged order %d", order_id)


@site.post("/orders")
def place_order():
    with sessions.begin() as session:
        order = Order(item=request.args["item"])
        session.add(order)
        session.flush()
        charge.using(session=session).enqueue(order.id)
        return {"order": order.id}


@site.get("/orders/<int:order_id>")
def show_order(order_id):
    with sessions() as session:
        return {"paid": session.get_one(Order, order_id).paid}


if __name__ == "__main__":
    Base.metadata.create_all(engine)
