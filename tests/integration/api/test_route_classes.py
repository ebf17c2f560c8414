"""Ordinary FastAPI declarations work on `JsonRoute`. `FastRoute` refuses those that it lacks."""

from typing import Annotated

import pytest
from fastapi import (
    APIRouter,
    BackgroundTasks,
    Body,
    Cookie,
    Depends,
    Header,
    Query,
    Response,
)
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from app.api.fast_route import FastRoute
from app.api.json_route import JsonRoute
from tests.support.client import invalid_fields, ok, order, refusal
from tests.support.replica import eventually


class Note(BaseModel):
    text: str = "public"
    secret: str = "private"


class Tags(BaseModel):
    tag: list[str] = []


async def plain() -> Note: ...
def not_async() -> Note: ...
async def no_model() -> dict[str, str]: ...
async def lone_parameter(limit: int = 5) -> Note: ...
async def repeated_parameter(query: Annotated[Tags, Query()]) -> Note: ...
async def repeated_header(tag: Annotated[list[str], Header()]) -> Note: ...
async def header_model(headers: Annotated[Note, Header()]) -> Note: ...
async def cookie(session: Annotated[str, Cookie()]) -> Note: ...
async def background(tasks: BackgroundTasks) -> Note: ...
async def one_body(note: Note) -> Note: ...
async def two_bodies(first: Note, second: Note) -> Note: ...
async def embedded_body(note: Annotated[Note, Body(embed=True)]) -> Note: ...
async def optional_body(note: Note | None = None) -> Note: ...


async def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "named"),
    [
        (not_async, {}, "not async"),
        (no_model, {}, "no model"),
        (lone_parameter, {}, "outside one model"),
        (repeated_parameter, {}, "repeated query parameter"),
        (repeated_header, {}, "header"),
        (header_model, {}, "header"),
        (cookie, {}, "cookie"),
        (background, {}, "background"),
        (two_bodies, {}, "one whole JSON body"),
        (embedded_body, {}, "one whole JSON body"),
        (optional_body, {}, "one whole JSON body"),
        (plain, {"response_model_exclude": {"secret"}}, "response_model_exclude"),
        (plain, {"response_model_exclude_none": True}, "response_model_exclude_none"),
        (plain, {"response_class": PlainTextResponse}, "response_class"),
        (plain, {"dependencies": [Depends(plain)]}, "dependenc"),
        (plain, {"dependencies": [Depends(generator)]}, "not async"),
        (plain, {"dependencies": [Depends(one_body)]}, "body in a dependency"),
        (plain, {"dependencies": [Depends(cookie)]}, "cookie"),
    ],
)
def test_fast_route_refuses_what_it_does_not_implement(function, options, named):
    APIRouter(route_class=JsonRoute).post("/", **options)(function)

    with pytest.raises(TypeError, match=f"FastRoute does not implement .*{named}"):
        APIRouter(route_class=FastRoute).post("/", **options)(function)


def add_routes(replica, router):
    replica.app.router.routes += router.routes


def test_json_route_takes_any_declaration(panel, start, replicas):
    api, router, done = start(), APIRouter(route_class=JsonRoute), []

    @router.post("/notes", response_model_exclude={"secret"})
    def note(
        body: Note,
        tasks: BackgroundTasks,
        tag: Annotated[list[str], Query()],
        session: Annotated[str, Cookie()],
        limit: int = 5,
    ) -> Note:
        tasks.add_task(done.append, True)
        return Note(text=f"{body.text} {tag} {session} {limit}")

    add_routes(replicas[0], router)
    reply = api.anyone.post("/notes?tag=a&tag=b", headers={"Cookie": "session=s"})

    assert ok(reply) == {"text": "public ['a', 'b'] s 5"}
    assert eventually(lambda: done)


@pytest.mark.parametrize("route_class", [JsonRoute, FastRoute])
def test_both_give_the_same_answers(panel, start, replicas, route_class):
    api, router = start(), APIRouter(route_class=route_class)

    @router.post("/notes/{number}", status_code=201)
    async def note(
        number: int,
        body: Note,
        query: Annotated[Note, Query()],
        response: Response,
        x_mark: Annotated[str, Header()] = "none",
    ) -> Note:
        response.headers["X-Mark"] = x_mark
        return Note(text=f"{number} {body.text} {query.text}")

    add_routes(replicas[0], router)
    as_php = {"Content-Type": "application/x-www-form-urlencoded", "X-Mark": "m"}
    full = api.anyone.post("/notes/1?text=q", content='{"text": "b"}', headers=as_php)
    bare = api.anyone.post("/notes/2")

    assert (ok(full, 201)["text"], full.headers["X-Mark"]) == ("1 b q", "m")
    assert (ok(bare, 201)["text"], bare.headers["X-Mark"]) == ("2 public public", "none")
    assert invalid_fields(api.anyone.post("/notes/x", json={"text": 1})) == ["number", "text"]
    assert invalid_fields(api.anyone.post("/notes/1", content='{"a": 1, "a": 2}')) == ["a"]
    assert invalid_fields(api.anyone.post("/notes/1", content="null")) == ["body"]
    assert refusal(api.anyone.post("/notes/1", content="{")) == (400, "malformed_request")


@pytest.mark.parametrize("path", ["/v1/reservations", "/v1/admin/explain"], ids=["fast", "json"])
def test_a_key_is_checked_before_the_body_and_counted_once(panel, start, path):
    panel.add_node()
    api = start(key_rate_limit="2/hour")

    for body in ("{", " " * 2**21):
        assert refusal(api.anyone.post(path, content=body)) == (401, "unauthenticated")
    statuses = [api.admin.post(path, json=order()).status_code // 100 for _ in range(3)]

    assert statuses == [2, 2, 4]


@pytest.mark.parametrize("path", ["/v1/reservations", "/v1/reservation-batches"])
def test_empty_parameters_are_left_out_but_an_empty_key_is_refused(panel, start, path):
    panel.add_node()
    api, body = start(), order() if path == "/v1/reservations" else {"items": [order()]}

    ok(api.store.post(f"{path}?fresh=&_=1&_=2&unknown=", json=body), 201)
    empty_key = api.store.post(path, json=body, headers={"Idempotency-Key": ""})
    assert invalid_fields(empty_key) == ["Idempotency-Key"]


def test_a_role_is_checked_before_the_body(panel, start):
    assert refusal(start().store.post("/v1/admin/explain", content="{")) == (403, "forbidden")
