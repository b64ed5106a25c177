"""Regions, marks and counters that a program adds to its own trace.

While a process is recorded, the probe keeps its hooks in `sys._timeloom`. Otherwise all of this comes down to
one look-up. The probe hides this module's frames, but not those of the Python functions that it calls.
"""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

_HOOKS = "_timeloom"
_in_sys = vars(sys).get


def _bad_name(name: object) -> TypeError:
    return TypeError(f'a name must be a str, as in region("solve"), not {type(name).__name__}')


def _name_among(arguments: dict[str, object], given: object) -> str:
    """For a name that is no str. Only if there is none is `name=` the name, and not an argument."""
    name = arguments.pop("name", None) if given is None else given
    if not isinstance(name, str):
        raise _bad_name(name)
    return name


class region:
    """A named stretch of code, as a context manager or a decorator. Each call of it logs the `arguments`.

    One that spans a `yield` or an `await` is suspended and resumed with its function, and counts as one call.
    It holds no state, so it can be shared by threads and entered again.
    """

    __slots__ = ("_arguments", "name")

    def __init__(self, name: str | None = None, /, **arguments: object) -> None:
        self.name = name if isinstance(name, str) else _name_among(arguments, name)
        self._arguments = arguments

    def __enter__(self) -> None:
        if hooks := _in_sys(_HOOKS):
            hooks.enter(self.name, self._arguments)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if hooks := _in_sys(_HOOKS):
            hooks.leave(self.name)

    def __call__(self, function: _Function) -> _Function:
        hooks = _in_sys(_HOOKS)
        return cast(
            _Function, hooks.unseen(_decorate, self, function) if hooks else _decorate(self, function)
        )


def mark(name: str | None = None, /, **arguments: object) -> None:
    """Note an instant on this thread's timeline, with these `arguments`."""
    if not isinstance(name, str):
        name = _name_among(arguments, name)
    if hooks := _in_sys(_HOOKS):
        hooks.mark(name, arguments)


def counter(name: str, value: float) -> None:
    """Note the present value of a quantity of this process."""
    if not isinstance(name, str):
        raise _bad_name(name)
    value = float(value)  # Here, so that a program fails alike whether or not it is recorded.
    if hooks := _in_sys(_HOOKS):
        hooks.counter(name, value)


class _Steps:
    """Runs a generator or an awaitable, with a region open during each of its steps.

    An awaitable that is one step of an asynchronous generator is `of_generator` too, but it `awaits`.
    """

    __slots__ = ("_awaits", "_inner", "_name", "_of_generator", "_region", "_started")

    def __init__(self, held: region, inner: Any, awaits: bool, of_generator: bool, started: bool) -> None:
        self._region, self._name, self._inner, self._started = held, held.name, inner, started
        self._awaits, self._of_generator = awaits, of_generator

    def _step(self, method: Callable[..., Any], *arguments: object) -> Any:
        if not (hooks := _in_sys(_HOOKS)):
            return method(*arguments)
        if self._started:
            hooks.resume(self._name, self, self._of_generator)
        else:
            hooks.enter(self._name, self._region._arguments)
        self._started = True
        try:
            value = method(*arguments)
        except BaseException as error:
            if self._awaits and self._of_generator and isinstance(error, StopIteration):
                hooks.suspend(self._name, self, True, None)
            else:
                hooks.leave(self._name)
            raise
        if arguments:
            hooks.suspend(self._name, self, not self._awaits, value)
        else:  # It was closed.
            hooks.leave(self._name)
        return value

    def __iter__(self) -> Any:
        return self

    __await__ = __iter__

    def __next__(self) -> Any:
        return self._step(self._inner.send, None)

    def send(self, value: object) -> Any:
        return self._step(self._inner.send, value)

    def throw(self, kind: Any, error: BaseException | None = None, traceback: object = None) -> Any:
        return self._step(self._inner.throw, kind if error is None else error)

    def close(self) -> Any:
        return self._step(self._inner.close)


def _stepped(held: region, inner: Any, awaits: bool, of_generator: bool, started: bool = False) -> Any:
    return _Steps(held, inner, awaits, of_generator, started) if _in_sys(_HOOKS) else inner


def _decorate(held: region, function: Callable[..., Any]) -> Callable[..., Any]:
    """The wrapper is of the same kind as the function, since frameworks look at that."""
    import inspect  # It is slow to load, and only decorators need it.

    name, logged = held.name, held._arguments

    def call(*arguments: object, **keywords: object) -> Any:
        if not (hooks := _in_sys(_HOOKS)):
            return function(*arguments, **keywords)
        hooks.enter(name, logged)
        try:
            return function(*arguments, **keywords)
        finally:
            hooks.leave(name)

    def generate(*arguments: object, **keywords: object) -> Generator[Any, Any, Any]:
        return (yield from _stepped(held, function(*arguments, **keywords), awaits=False, of_generator=True))

    async def wait(*arguments: object, **keywords: object) -> Any:
        return await _stepped(held, function(*arguments, **keywords), awaits=True, of_generator=False)

    async def stream(*arguments: object, **keywords: object) -> AsyncGenerator[Any, Any]:
        inner = function(*arguments, **keywords)
        stepped = partial(_stepped, held, awaits=True, of_generator=True)
        # The event loop closes the generators that it knows of all at once. This one is ours to close.
        loop_hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
        try:
            step: Awaitable[Any] = stepped(inner.asend(None))
        finally:
            sys.set_asyncgen_hooks(*loop_hooks)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                step = stepped(inner.asend((yield item)), started=True)
            except GeneratorExit:
                await stepped(inner.aclose(), started=True)
                raise
            except BaseException as error:
                step = stepped(inner.athrow(error), started=True)

    if inspect.isasyncgenfunction(function):
        return update_wrapper(stream, function)
    if inspect.iscoroutinefunction(function):
        return update_wrapper(wait, function)
    return update_wrapper(generate if inspect.isgeneratorfunction(function) else call, function)
