"""Requests to ASGI and WSGI apps."""

import pytest
from support.code import written
from support.lab import kinds, trials

from ortstress.errors import BadInput

API = """
    import asyncio, contextlib, itertools
    from fastapi import FastAPI, Form, HTTPException, Request, UploadFile
    from fastapi.responses import StreamingResponse
    from pydantic import BaseModel

    class Text(BaseModel):
        text: str

    @contextlib.asynccontextmanager
    async def lifespan(app):
        yield {"factor": 2}

    app, state, calls = FastAPI(lifespan=lifespan), {"busy": False}, itertools.count()

    @app.post("/shared")
    def shared(body: Text):
        state["text"] = body.text
        return {"text": state["text"]}

    @app.get("/cached/{value}")
    async def cached(value: int, request: Request, more: int):
        return {"y": request.state.factor * value + more, "cached": state.setdefault("first", value) != value}

    @app.post("/upload")
    async def upload(file: UploadFile, name: str = Form()):
        return [name, file.filename, (await file.read()).decode()]

    @app.get("/stream")
    async def stream():
        async def words():
            assert not state["busy"]
            state["busy"] = True
            await asyncio.sleep(1)
            yield "a"
            state["busy"] = False

        return StreamingResponse(words(), media_type="text/plain")

    @app.get("/limited")
    async def limited():
        if state["busy"]:
            raise HTTPException(429)
        state["busy"] = True
        try:
            await asyncio.sleep(1)
        finally:
            state["busy"] = False
        return next(calls)
"""
WSGI = """
    state = {}

    def app(environ, start_response):
        state["body"] = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [state["body"]]
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    return written(tmp_path_factory.mktemp("api"), API)


def sending(file, *requests, **code):
    actors = {f"r{number}": {"steps": [{"request": each}]} for number, each in enumerate(requests)}
    return {"code": {"file": str(file), "app": "app", "folder": str(file.parent), **code}, "actors": actors}


def test_the_command_finds_a_race_from_requests_alone_and_its_case_replays(cli):
    written(cli.folder, API)
    requests = ["--request", 'POST /shared {"text": "a"}', "--request", 'POST /shared {"text": "b"}']
    result = cli("run", "service:app", *requests, "--set=search.stop_at=wrong_output", *trials(30))
    assert "at result['body']['text']" in result.finding("wrong_output")["message"]
    assert cli("replay", result.case("wrong_output"), "--allow-code", "--times=1").status == 1


def test_without_requests_a_scenario_is_written_and_nothing_is_sent(cli):
    written(cli.folder, API)
    result = cli("run", "service:app")
    starter = (cli.folder / "service-scenario.yaml").read_text()
    assert result.status == 2 and "none was sent" in result.text
    assert "/cached/1?more=1" in starter and "json: {text: text}" in starter


def test_the_lifespan_queries_forms_and_files_reach_the_app(lab, api):
    written(api.parent, "words", "note.txt")
    upload = {"method": "POST", "path": "/upload", "form": {"name": "n"}, "files": {"file": "note.txt"}}
    subject = lab.prepare(sending(api, "GET /cached/3?more=1", upload))
    assert subject.inventory.gaps == [] and str(api.parent / "note.txt") in subject.inventory.data_files


def test_a_request_that_the_app_always_rejects_is_a_gap(lab, api):
    assert "always returns 422" in lab.prepare(sending(api, "GET /cached/3")).inventory.gaps[0][1]


def test_a_refusal_is_fair_beside_another_request(lab, api):
    subject, seen = lab.prepare(sending(api, "/limited", "/limited")), []
    assert lab.hunt(subject, trials=12, strategy="shared_state", on_outcome=seen.append) is None
    assert [gap for outcome in seen for gap in outcome.gave_up] == []


def test_what_a_stream_leaves_behind_when_it_is_cut_off_is_found_afterwards(lab, api):
    subject = lab.prepare(sending(api, "/stream"))
    assert lab.hunt(subject, trials=20, strategy="shared_state", match="after GET /stream had lost its client")


@pytest.mark.parametrize(("ignore", "is_found"), [([], True), (["cached"], False)])
def test_an_ignored_part_is_not_compared(lab, tmp_path, ignore, is_found):
    source = """
        cache = {}

        def predict(value):
            is_cached = "answer" in cache
            cache["answer"] = 2
            return {"y": 2, "cached": is_cached}
    """
    actors = {"callers": {"threads": 2, "steps": [{"call": {"function": "predict", "args": [1]}}]}}
    subject = lab.prepare({"code": {"file": str(written(tmp_path, source)), "ignore": ignore}, "actors": actors})
    assert (lab.hunt(subject, trials=6, strategy="shared_state") is not None) == is_found


def test_a_wsgi_app_gets_a_thread_for_each_request(lab, tmp_path):
    subject = lab.prepare(sending(written(tmp_path, WSGI), "POST / a=1", "POST / a=2"))
    assert kinds(lab.hunt(subject, trials=10, strategy="shared_state")) == ["wrong_output"]


def test_a_load_sends_the_same_requests(cli, tmp_path):
    data = sending(written(tmp_path, API), "GET /cached/3?more=1") | {"load": {"duration": "300ms"}}
    result = cli("run", data)
    assert result.status == 0 and result.report["runs"] > 0


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ("embed", "write a method, a path"),
        ("POST /embed {text: a}", "the body is not JSON"),
        ({"path": "http://example.com/"}, "must begin with a slash"),
        ({"path": "/", "json": {}, "body": "a"}, "a request has one body"),
    ],
)
def test_a_bad_request_is_named(lab, api, request_, words):
    with pytest.raises(BadInput, match=words):
        lab.prepare(sending(api, request_))


@pytest.mark.parametrize(("app", "status"), [("Faulty", 1), ("Fixed", 0)])
def test_the_bundled_service(cli, app, status):
    assert cli("run", "batching", f"--set=code.app={app}", "--strategy=explore", *trials(12)).status == status


CLOSING = """
    import asyncio, contextlib
    from concurrent.futures import ThreadPoolExecutor
    from fastapi import FastAPI

    pool, busy = ThreadPoolExecutor(1), []

    @contextlib.asynccontextmanager
    async def lifespan(app):
        yield
        pool.shutdown(wait={waits})
        assert not busy, "the model is closed while it is in use"

    app = FastAPI(lifespan=lifespan)

    def work():
        busy.append(1)
        busy.pop()
        return 1

    @app.get("/work")
    async def answer():
        return await asyncio.get_running_loop().run_in_executor(pool, work)
"""


@pytest.mark.parametrize("waits", [False, True])
def test_the_app_is_shut_down_while_a_cancelled_request_is_still_at_work(lab, tmp_path, waits):
    subject = lab.prepare(sending(written(tmp_path, CLOSING.format(waits=waits)), "/work"))
    found = lab.hunt(subject, trials=60, strategy="shared_state")
    assert found is None if waits else "closed while it is in use" in found.symptoms[0].message
