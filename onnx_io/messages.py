"""Small operations on protobuf messages of any kind."""

from __future__ import annotations

from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from onnx import TensorProto


def as_text(value: str | bytes) -> str:
    """A string field's value. Protobuf gives bytes for one that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def repair_text(message: Message) -> None:
    """Escapes the bytes of each string that are not UTF-8, as in names in a legacy encoding."""
    if isinstance(message, TensorProto):  # listing its fields would copy its data
        if isinstance(message.name, bytes):
            message.name = as_text(message.name)
        return
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for item in [value] if isinstance(value, Message) else value:
                repair_text(item)
        elif field.type == FieldDescriptor.TYPE_STRING and not isinstance(value, str):
            if isinstance(value, bytes):
                setattr(message, field.name, as_text(value))
            elif bytes in map(type, value):
                value[:] = [as_text(item) for item in value]


def copy_without(message: Message, *omitted: str) -> Any:
    """A copy of a model or a graph that never touches the omitted fields, which may be huge."""
    fields = {
        field.name: as_text(value) if field.type == FieldDescriptor.TYPE_STRING else value
        for field, value in message.ListFields()
        if field.name not in omitted
    }
    return type(message)(**fields)
