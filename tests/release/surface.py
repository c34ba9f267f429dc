"""The public interface of the satura that is imported, as sets of one-line facts.

make_fixtures.py records the release's facts with this code, and each must still hold. An addition
only adds facts, so it needs no change here.
"""

import inspect
import json
import re
import subprocess
import sys

import satura
import satura.backend
from satura.service.settings import Settings

#: Their keys depend on the model and on the rules.
_OPEN_MAPS = (".rules", ".operators", ".seconds")
_UNLISTED_ROUTES = ("/", "/docs", "/openapi.json", "/metrics", "/healthz", "/readyz")


def command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "satura", *arguments], text=True)


def python_names():
    for module in satura, satura.backend:
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def _described(name, value):
    yield name
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from _parameters(name, value)
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
    elif inspect.isclass(value):
        for member in dir(value):
            if not member.startswith("_"):
                yield from _described(f"{name}.{member}", getattr(value, member))


def _parameters(name, function):
    required = []
    for position, x in enumerate(inspect.signature(function).parameters.values()):
        if x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD):
            yield f"{name} takes any {x.kind.description}"
            continue
        if x.kind is not x.KEYWORD_ONLY:
            yield f"{name} takes {x.name} at {position}"
        if x.kind is not x.POSITIONAL_ONLY:
            yield f"{name} takes {x.name}" + ("" if x.default is x.empty else f"={x.default!r}")
        if x.default is x.empty:
            required.append(x.name)
    yield f"{name} needs only ({', '.join(required)})"


def flags(*words):
    """Of the command that `words` name, and of all below it."""
    text = command(*words, "--help")
    options, _, commands = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    for entry in re.findall(r"^  (-.*?)(?:  |$)", options, re.MULTILINE):
        for flag in re.findall(r"(?:^| )(--?[a-z][\w-]*)", entry):
            yield " ".join(["satura", *words, flag])
    for name in re.findall(r"^  (\w+)", commands, re.MULTILINE):
        yield from flags(*words, name)


def settings():
    for name, field in Settings.model_fields.items():
        variable = (Settings.model_config["env_prefix"] + name).upper()
        yield variable if field.default_factory else f"{variable}={field.default}"


def routes(http):
    """With their statuses, and the fields of what they take and give, the report's among them."""
    document = http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            for parameter in operation.get("parameters", ()):
                yield f"{route} takes {parameter['in']} {parameter['name']}"
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from _schema_fields(f"{route} takes ", body.get("schema", {}), schemas)
            for status, response in operation["responses"].items():
                yield f"{route} answers {status}"
                # Every failure has the same fields, and every route to a job the same job.
                if path == "/jobs/{id}" or (status == "200" and path != "/optimize"):
                    for body in response.get("content", {}).values():
                        start = f"{route} answers {status} with "
                        yield from _schema_fields(start, body.get("schema", {}), schemas)
    yield from (f"GET {x} answers {http.get(x).status_code}" for x in _UNLISTED_ROUTES)


def _schema_fields(path, schema, schemas):
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _schema_fields(f"{path}.{name}", field, schemas)
    inner = [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
    for part in inner:
        if isinstance(part, dict):
            yield from _schema_fields(path, part, schemas)


def c_declarations(header):
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    yield from re.findall(r"#define SATURA_\w+", code)
    yield from re.findall(r"SATURA_\w+ = \d+", code)
    yield from re.findall(r"satura_tensor satura_\w+", code)
    functions = re.findall(r"^\w[\w *]*satura_\w+\([^)]*\);", code, re.MULTILINE)
    structures = re.findall(r"typedef struct \w+ (?:\{.*?\} )?\w+;", code, re.DOTALL)
    yield from (" ".join(text.split()) for text in functions + structures)


def fields(data, path=""):
    if isinstance(data, dict) and not path.endswith(_OPEN_MAPS):
        for key, value in data.items():
            yield f"{path}.{key}"
            yield from fields(value, f"{path}.{key}")


def saved_folder(folder):
    """The files of a static result, and the fields that the docs tell programs to read."""
    yield from (file.name for file in folder.iterdir())
    for name in "report.json", "native.json":
        data = json.loads((folder / name).read_text())
        data = {key: data[key] for key in data.keys() - {"symbols", "imports", "calls"}}
        yield from fields(data, f"{name}: ")
