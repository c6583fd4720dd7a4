"""A query as a tree of checked names and typed values. Stores translate this, and never text."""

from typing import Literal, NamedTuple

from tenuto.search.attributes import Value

Operator = Literal["=", "<", "<=", ">", ">=", "in", "between", "like", "phrase", "exists"]


class Test(NamedTuple):
    """True if any of the attribute's values passes."""

    name: str
    operator: Operator
    values: tuple[Value, ...] = ()


class Not(NamedTuple):
    """Also true of a run that lacks the attribute."""

    test: Test


class All(NamedTuple):
    parts: tuple[Filter, ...]


class Either(NamedTuple):
    parts: tuple[Filter, ...]


Filter = Test | Not | All | Either


class Query(NamedTuple):
    """Runs that lack the attribute of the order come last. Ties go by run id, descending."""

    filter: Filter = All(())
    order_by: str = "StartTime"
    descending: bool = True


IS_OPEN = Not(Test("CloseStatus", "exists"))
