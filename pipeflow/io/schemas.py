"""One type for tables that were typed apart, reached without changing a value."""

from collections.abc import Iterable

import pyarrow as pa

from pipeflow.columns.from_arrow import is_list


def common_fields(first: Iterable[pa.Field], second: Iterable[pa.Field]) -> list[pa.Field]:
    """Matched by name, in the order of first appearance."""
    fields = {field.name: field.with_nullable(True) for field in first}
    for field in second:
        known = fields.get(field.name, field).with_nullable(True)
        fields[field.name] = known.with_type(_common_type(field.name, known.type, field.type))
    return list(fields.values())


def _common_type(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        return pa.struct(common_fields(first, second))
    if is_list(first) and is_list(second):
        return pa.large_list(_common_type(name, first.value_type, second.value_type))
    if pa.uint64() in (first, second) and pa.types.is_integer(first) and pa.types.is_integer(second):
        return pa.uint64()
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (first, second)]
    try:
        return pa.unify_schemas([pa.schema({name: kind}) for kind in plain], promote_options="permissive").types[0]
    except pa.ArrowException:
        raise ValueError(f"{name!r} holds {second} here and {first} in earlier rows; give it one type") from None


def conform(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    """The table with exactly these fields. Those that it lacks are null."""
    schema = pa.schema(fields)
    if table.schema.equals(schema):
        return table
    columns = []
    for field in schema:
        chunks = table[field.name].chunks if field.name in table.column_names else [pa.nulls(table.num_rows)]
        try:
            columns.append(pa.chunked_array([_cast(chunk, field.type) for chunk in chunks], field.type))
        except pa.ArrowException as error:
            raise ValueError(
                f"{field.name!r} is {field.type} in other rows, which would change a value: {error}"
            ) from None
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        children = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        cast = [_cast(children.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(cast, fields=list(kind), mask=array.is_null())
    if pa.types.is_large_list(kind) and is_list(array.type):
        offsets = pa.array([0, *array.value_lengths().fill_null(0).to_numpy().cumsum(dtype="int64").tolist()])
        return pa.LargeListArray.from_arrays(
            offsets, _cast(array.flatten(), kind.value_type), kind, mask=array.is_null()
        )
    return array.cast(kind)
