"""A shop built on FastAPI and async SQLAlchemy, with a worker in the same process.

docs/fastapi.md explains it. To run it:

    DASHBOARD_PASSWORD=secret uvicorn shop:api
"""

import os
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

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


engine = create_async_engine(os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///shop.sqlite3"))
sessions = async_sessionmaker(engine, expire_on_commit=False)

app = sidework.App()
Outbox(app, Base.metadata, engine)


@app.job
async def charge(order_id: int) -> None:
    async with sessions.begin() as session:
        order = await session.get_one(Order, order_id)
        order.paid = True


@app.on("startup")
async def create_tables() -> None:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)


@app.on("shutdown")
async def close_database() -> None:
    await engine.dispose()


@asynccontextmanager
async def lifespan(api: FastAPI):
    async with sidework.Worker(app):
        yield


api = FastAPI(lifespan=lifespan)
api.mount("/jobs", sidework.web.asgi(app, password=os.environ["DASHBOARD_PASSWORD"]))


async def open_session():
    async with sessions() as session:
        yield session


Session = Annotated[AsyncSession, Depends(open_session)]


@api.post("/orders")
async def place_order(item: str, session: Session):
    order = Order(item=item)
    session.add(order)
    await session.flush()
    await charge.using(session=session).aenqueue(order.id)
    await session.commit()
    return {"order": order.id}


@api.get("/orders/{order_id}")
async def show_order(order_id: int, session: Session):
    return {"paid": (await session.get_one(Order, order_id)).paid}
