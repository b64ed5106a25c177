"""Protobuf messages from a short description, so that no generated file is kept."""

from collections.abc import Mapping
from types import SimpleNamespace


def message_classes(package: str, syntax: str, messages: Mapping[str, str]) -> SimpleNamespace:
    """A field is `name=number:type`, and a star marks one that repeats.

    The number defaults to the field's position, and the type to int64.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax=syntax)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for position, text in enumerate(fields.split(), 1):
            naming, _, kind = text.removesuffix("*").partition(":")
            field_name, _, number = naming.partition("=")
            label = kinds.LABEL_REPEATED if text.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number or position), label=label)
            if kind in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{(kind or 'int64').upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    found = {name: pool.FindMessageTypeByName(f"{package}.{name}") for name in messages}
    return SimpleNamespace(**{name: message_factory.GetMessageClass(each) for name, each in found.items()})
