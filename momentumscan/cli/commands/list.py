"""`momentumscan list`"""

import inspect
from collections.abc import Mapping
from typing import Any

from momentumscan.cli import options


def command() -> None:
    """Show every problem and method, with its parameters and their defaults."""
    options.start_jax()
    from momentumscan import methods, problems
    from momentumscan.bench.core.signatures import get_arguments
    from momentumscan.bench.planning.parameters import problem_defaults

    print("Problems")
    for name, factory in problems.BUILT_IN.items():
        problem = factory()
        settings = {key: argument.default for key, argument in get_arguments(factory).items()}
        start = problem.start if callable(problem.start) or (problem.dim or 0) <= 2 else ...
        summary = (inspect.getdoc(factory) or "").partition("\n\n")[0]
        print(f"  {name}:", *summary.split())
        _show_parameters({key: ... if value is None else value for key, value in settings.items()}, problem.limits, {})
        _show_parameters(problem_defaults(problem) | ({} if start is ... else {"start": start}), problem.limits, {})
    print("  file.py:function: Any JAX function f(x, **parameters), or an ms.Problem.")
    print("\nEvery problem also takes start, previous, start_0, start_1, …, noise, relative_noise and seed,")
    print("and those with rows of data take batch_size.\n\nMethods")
    for name, method in methods.BUILT_IN.items():
        print(f"  {name}: {method.summary}")
        named = {key: {**method.tunings.get(key, {}), **method.schedules.get(key, {})} for key in method.defaults or ()}
        _show_parameters(method.defaults or {}, method.limits, named)
    print("  optax.NAME: Any optax optimiser, with its own arguments; step also sets learning_rate.")
    print("  file.py:name: Your own ms.Method, (init, step) pair or optax optimiser.")
    print("\nEvery method also takes step_scale, the step in units of 1/L.")
    print("Any value may be file.py:name, such as an ms.schedule, a dict of them, or a model as the start.")


def _show_parameters(defaults: Mapping[str, Any], limits: Mapping[str, Any], tunings: Mapping[str, Any]) -> None:
    from momentumscan.bench.planning.parameters import describe

    for name, value in defaults.items():
        text = "required" if value is None else "optional" if value is ... else f"= {value}"
        text = f"= {describe(value)}" if callable(value) else text
        choices = limits[name] if isinstance(limits.get(name), tuple) else ()
        named = [*map(str, choices), *(f"{key}: {describe(rule)}" for key, rule in tunings.get(name, {}).items())]
        print(f"      {name} {text}" + (f"   [{'; '.join(named)}]" if named else ""))
