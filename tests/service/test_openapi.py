"""The OpenAPI document against the real service, by schemathesis."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from support.uploads import dense

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def schema(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")


def test_the_document_is_valid(schema):
    schema.validate()


def test_real_answers_fit_the_document(server, schema):
    def check(method, path, status, **case):
        response = schema[path][method].Case(**case).call_and_validate(checks=CHECKS)
        assert response.status_code == status, response.text
        return response

    upload = {"body": dense(50).SerializeToString(), "media_type": "application/octet-stream"}
    check("POST", "/optimize", 202, headers={"Prefer": "respond-async"}, **upload)
    job = check("POST", "/optimize", 200, **upload).json()
    check("POST", "/optimize", 200, query={"download": "model.onnx"}, **upload)
    for name in job["artifacts"]:
        parameters = {"id": job["id"], "name": name}
        check("GET", "/jobs/{id}/artifacts/{name}", 200, path_parameters=parameters)

    this_job = {"path_parameters": {"id": job["id"]}}
    for path in ("/jobs/{id}", "/jobs/{id}/archive", "/v2/models/{id}", "/v2/models/{id}/ready"):
        check("GET", path, 200, **this_job)
    x = {"name": "x", "datatype": "FP32", "shape": [2, 40], "data": [1] * 80}
    request = {"body": {"inputs": [x]}, "media_type": "application/json"}
    check("POST", "/v2/models/{id}/infer", 200, **request, **this_job)
    check("DELETE", "/jobs/{id}", 204, **this_job)


@pytest.mark.parametrize("mode", GenerationMode)
def test_generated_requests(server, schema, mode):
    job_id = server.optimize(dense(51), {"native": False}).json()["id"]
    for result in schema.get_all_operations():
        operation = result.ok()
        if mode is GenerationMode.NEGATIVE and not operation.body:
            continue  # any text is a valid id or name

        @given(operation.as_strategy(mode), st.booleans())
        @settings(
            max_examples=15 if operation.body else 4,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        def call(case, job_exists):
            if job_exists and "id" in case.path_parameters and case.method != "DELETE":
                case.path_parameters["id"] = job_id
            case.call_and_validate(checks=CHECKS)

        call()
