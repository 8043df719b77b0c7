"""Turns an argument of the wrong type into an `InvalidInputError` that names it.

Arguments are looked at only once a call has failed, so whatever works is never refused.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import GeneratorType, NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from evalbus_shared.domain.errors import InvalidInputError

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")
ClassT = TypeVar("ClassT", bound=type)


def checked(function: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        def lazily(items: Iterator[object]) -> Iterator[object]:
            with _blaming_arguments(function, args, kwargs):
                yield from items

        with _blaming_arguments(function, args, kwargs):
            result = function(*args, **kwargs)
        return lazily(result) if isinstance(result, GeneratorType) else result

    return call


def with_checked_methods(cls: ClassT) -> ClassT:
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, checked(method))
    return cls


@contextmanager
def _blaming_arguments(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError, ValueError) as error:
        try:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
        except TypeError as mismatch:
            raise InvalidInputError(str(mismatch), function.__name__) from None
        for name, hint in get_type_hints(function).items():
            if name in given and not _fits(given[name], hint):
                problem = f"give {_in_words(hint)}, not {type(given[name]).__name__}"
                raise InvalidInputError(problem, name) from error
        raise


def _kinds(hint: object) -> list[type]:
    if get_origin(hint) in (Union, UnionType):
        return [kind for each in get_args(hint) for kind in _kinds(each)]
    if get_origin(hint) is Literal:
        return [str]
    kind = get_origin(hint) or hint
    return [float, int] if kind is float else [kind] if isinstance(kind, type) else [object]


def _fits(value: object, hint: object) -> bool:
    return isinstance(value, tuple(_kinds(hint)))


def _in_words(hint: object) -> str:
    names = ("None" if kind is NoneType else kind.__name__ for kind in _kinds(hint))
    return " or ".join(dict.fromkeys(names))
