"""Protobuf messages with every field set, each to a value of its own."""


def sample(field, numbers, turn):
    """A value unlike any other field's. `turn` picks among an enum's values and alternatives."""
    number, kind = next(numbers), field.message_type
    if field.enum_type:
        return 1 + turn % (len(field.enum_type.values) - 1)
    if kind is None:
        return {
            field.TYPE_STRING: f"é{number}",
            field.TYPE_BYTES: b"\xff\xfe%d" % number,
            field.TYPE_BOOL: True,
            field.TYPE_DOUBLE: number + 0.5,
        }.get(field.type, number)
    if kind.name == "Duration":
        return {"seconds": number * 86_400}
    return full(kind, numbers, turn)


def filled(field, numbers, turn):
    value = sample(field, numbers, turn)
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {value["key"]: value["value"]}
    return [value, sample(field, numbers, turn)] if field.is_repeated else value


def full(descriptor, numbers, turn):
    def is_chosen(field):
        others = field.containing_oneof.fields if field.containing_oneof else [field]
        return field is others[turn % len(others)]

    return {f.name: filled(f, numbers, turn) for f in descriptor.fields if is_chosen(f)}
