"""`/docs`."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.playground import ADMIN_KEY

pytestmark = pytest.mark.browser


def test_every_prefilled_request_works_from_top_to_bottom(visit, service):
    ui = visit(f"{service.url}/docs")
    paths = service.http.get("/openapi.json").json()["paths"]
    operations = ui.page.locator(".opblock")
    expect(operations).to_have_count(sum(map(len, paths.values())))
    ui.button("Authorize").click()
    ui.page.locator(".modal-ux input").fill(ADMIN_KEY)
    ui.button("Apply credentials").click()
    ui.page.locator(".modal-ux .btn-done").click()

    responses = {}
    for operation in operations.all():
        path = operation.locator("[data-path]").get_attribute("data-path")
        operation.locator(".opblock-summary-control").dispatch_event("click")
        operation.locator(".try-out__btn").dispatch_event("click")
        prefix = service.url + path.partition("{")[0]
        with ui.page.expect_response(re.compile(re.escape(prefix)), timeout=120_000) as answered:
            operation.locator(".execute").click()
        response = answered.value
        expect(operation.locator(".live-responses-table")).to_contain_text(str(response.status))
        assert response.status == 200, (path, response.text())
        if path == "/v1/audio/speech":
            expect(operation.locator("a[download]")).to_have_attribute("download", "speech.mp3")
        responses[response.request.method, path] = response
        operation.locator(".opblock-summary-control").dispatch_event("click")

    for route in ("transcriptions", "translations", "alignments"):
        body = responses["POST", f"/v1/audio/{route}"].json()
        assert "every morning" in body["text"] and not body.get("warnings"), route
    assert "Paris" in responses["POST", "/v1/chat/completions"].text()
    assert "Paris" in responses["GET", "/v1/responses/{response_id}"].text()
