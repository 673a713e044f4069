"""FastAPI and SQLAlchemy: a job that is stored with the request's own rows, and outlasts a deploy.

DATABASE_URL=postgresql+psycopg://user@host/db uvicorn --app-dir examples stored_jobs:app
curl -X POST 'localhost:8000/users?email=ada@example.com'

With no DATABASE_URL it uses the SQLite file shop.db.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from taskglass import JobQueue, Supervisor, TaskSpec

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///shop.db")
engine = create_async_engine(DATABASE_URL, pool_pre_ping=True)
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]
    welcomed: Mapped[bool] = mapped_column(default=False)


async def send_welcome(user_id: int) -> None:
    async with sessions() as session:
        user = await session.get_one(User, user_id)
        if not user.welcomed:  # A job runs at least once, so it may come again after a crash.
            print(f"welcoming user {user_id}")
            await asyncio.sleep(0.5)  # The call to the mail server.
            user.welcomed = True
            await session.commit()


queue = JobQueue(DATABASE_URL)
welcome = queue.register(TaskSpec.restartable(send_welcome, name="welcome", timeout=30))
sup = Supervisor(queue=queue, max_concurrent=5)


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with engine.begin() as connection:  # In a real service, a migration does this.
        await connection.run_sync(Base.metadata.create_all)
    async with sup:
        yield
    await engine.dispose()


async def new_session():
    async with sessions() as session:
        yield session


Session = Annotated[AsyncSession, Depends(new_session)]
app = FastAPI(lifespan=lifespan)


@app.post("/users", status_code=202)
async def sign_up(email: str, session: Session):
    user = User(email=email)
    session.add(user)
    await session.flush()
    job_id = await queue.enqueue(welcome, user.id, connection=session)
    await session.commit()  # The user and the job exist together, or not at all.
    return {"job": job_id}


@app.get("/jobs/{job_id}")
async def show_job(job_id: str):  # Any worker can answer.
    if (job := await queue.get(job_id)) is None:
        raise HTTPException(404)
    return {"state": job.state, "attempts": job.attempts}
