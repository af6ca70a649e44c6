"""Giving one schema to tables whose types were inferred separately, without changing a value."""

from collections.abc import Iterable

import pyarrow as pa

from pipeflow.columns.from_arrow import is_list


def common_fields(first: Iterable[pa.Field], second: Iterable[pa.Field]) -> list[pa.Field]:
    """The fields of both, matched by name and widened to hold either, in order of first appearance."""
    fields = {field.name: field.with_nullable(True) for field in first}
    for field in second:
        known = fields.get(field.name, field).with_nullable(True)
        fields[field.name] = known.with_type(_common_type(field.name, known.type, field.type))
    return list(fields.values())


def _common_type(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    both = first, second
    if first == second or pa.types.is_null(second):
        return first
    if all(map(pa.types.is_struct, both)):
        return pa.struct(common_fields(first, second))
    if all(map(is_list, both)):
        return pa.large_list(_common_type(name, first.value_type, second.value_type))
    if pa.uint64() in both and all(map(pa.types.is_integer, both)):
        return pa.uint64()
    schemas = [pa.schema({name: kind.value_type if pa.types.is_dictionary(kind) else kind}) for kind in both]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise ValueError(f"{name!r} holds {second} here and {first} in earlier rows; give it one type") from None


def conform(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    """The table with exactly these fields. Those that it lacks are null."""
    schema = pa.schema(fields)
    if table.schema.equals(schema):
        return table
    columns = []
    for name, kind in zip(schema.names, schema.types, strict=True):
        chunks = table[name].chunks if name in table.column_names else [pa.nulls(table.num_rows)]
        try:
            columns.append(pa.chunked_array([_cast(chunk, kind) for chunk in chunks], kind))
        except pa.ArrowException as error:
            raise ValueError(f"{name!r} is {kind} in other rows, which would change a value: {error}") from None
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        children = dict(zip(array.type.names, array.flatten(), strict=True))
        cast = [_cast(children.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(cast, fields=list(kind), mask=array.is_null())
    if pa.types.is_large_list(kind) and is_list(array.type):
        offsets = pa.array([0, *array.value_lengths().fill_null(0).to_numpy().cumsum(dtype="int64").tolist()])
        values = _cast(array.flatten(), kind.value_type)
        return pa.LargeListArray.from_arrays(offsets, values, kind, mask=array.is_null())
    return array.cast(kind)
