"""Format numbers, parameters and lists for display."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SYMBOLS = {"kappa": "κ", "beta": "β", "step": "η", "step_scale": "ηL", "lookahead": "γ", "mu": "μ"}
_SPELLINGS = (
    "AGD ISTA FISTA SVRG SAGA Katyusha Nesterov Polyak Chebyshev SGD Adam AdamW AdaBelief Adadelta Adafactor AdaGrad "
    "Adamax Adan AMSGrad LAMB LARS Lion Muon NAdam NAdamW NovoGrad Prodigy RAdam RMSProp Rprop SAM Sophia Yogi"
)
_DISPLAY_NAMES = {word.lower(): word for word in _SPELLINGS.split()} | {"gd": "gradient descent", "lbfgs": "L-BFGS"}


def format_number(value: Any, digits: int = 4) -> str:
    """Format 12367 as 12,367, 2/3 as 0.6667 and 2.5e-9 as 2.5×10⁻⁹. Other types are converted with `str`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    x = float(value)
    if isinstance(value, Integral):
        text = f"{int(value):,}"
    elif not math.isfinite(x):
        text = str(x).replace("inf", "∞")
    elif x == 0 or 1e-3 <= abs(x) < 1e6:
        text = f"{x:,.0f}" if abs(x) >= 10 ** (digits - 1) else f"{x + 0.0:.{digits}g}"
        if abs(x) != 1 and text.lstrip("-") == "1" and digits < 8:  # a rate or a momentum of 0.99999 is not 1
            return format_number(x, digits + 1)
    else:
        mantissa, exponent = f"{x:.{digits - 1}e}".split("e")
        text = f"{float(mantissa):.{digits}g}×{_format_power(int(exponent))}"
        text = text.replace("1×", "") if abs(float(mantissa)) == 1 else text
    return text.replace("-", "−")


def count_digits(values: Iterable[Any], min_digits: int = 4) -> int:
    """Return the fewest significant digits with which `format_number` gives each value a distinct text."""
    distinct = set(values)
    return next(
        (n for n in range(min_digits, 17) if len({format_number(value, n) for value in distinct}) == len(distinct)), 17
    )


def format_power_of_ten(value: float) -> str:
    return _format_power(round(math.log10(value))) if value > 0 else "0"


def describe_crosscheck(summary: Mapping[str, Any]) -> str:
    """Describe a cross-check's `summary`. One from the first release lacks `equal_iterates` and `equal_labels`."""
    references = join_words(dict.fromkeys(summary["counterparts"].values()))
    total, disagreements = summary["checked"], summary["disagreements"]
    text = f"{format_count(total, 'run')} {'was' if total == 1 else 'were'} repeated with {references}: "
    if "equal_labels" in summary:
        text += f"the iterates agree in {summary['equal_iterates']:,} and the labels are equal in "
        text += f"{summary['equal_labels']:,}; "
    text += (
        f"{disagreements:,} {'is' if disagreements == 1 else 'are'} contradicted."
        if disagreements
        else "none is contradicted."
    )
    if summary["sensitive"] and summary.get("equal_labels") != total:
        text += f" Rounding can decide the outcome of {summary['sensitive']:,}."
    return f"{text} The largest relative deviation is {format_number(summary['deviation'], 2)}."


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, which is never rounded to 0% or 100%."""
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    return "<0.01%" if fraction < 1e-4 else ">99.99%" if fraction > 1 - 1e-4 else f"{fraction:.2%}"


def format_identifier(name: str) -> str:
    """Replace the underscores of an identifier with spaces. Other text is returned unchanged."""
    return " ".join(name.replace("_", " ").split()) or name if name.isidentifier() else name


def format_method(method: str) -> str:
    """Return a method's display name: heavy ball, AdamW, Nesterov #2."""
    name, separator, number = method.partition("#")
    identifier = name.removeprefix("optax.").removeprefix("contrib.")
    if not identifier.isidentifier() or (separator and not number.isdigit()):
        return method
    words = format_identifier(identifier).split()
    if identifier != name or len(words) == 1:
        words = [_DISPLAY_NAMES.get(word, word) for word in words]
    return " ".join(words) + f" #{number}" * bool(separator)


def format_methods(methods: Iterable[str]) -> list[str]:
    """Return each method's display name, or its original name if two display names are equal."""
    texts = {method: format_method(method) for method in methods}
    return [text if [*texts.values()].count(text) == 1 else method for method, text in texts.items()]


def get_symbol(name: str) -> str:
    return _SYMBOLS.get(name, format_identifier(name))


def format_setting(name: str, value: Any, digits: int = 4) -> str:
    """Format a parameter as "β = 0.5", or "no β" for None. A string value gets no symbol: "step = cosine"."""
    if name in ("method", "problem"):
        return format_method(str(value)) if name == "method" else format_identifier(str(value))
    if value is None:
        return "the full batch" if name == "batch_size" else f"no {get_symbol(name)}"
    return f"{format_identifier(name) if isinstance(value, str) else get_symbol(name)} = {format_number(value, digits)}"


def format_count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def join_words(items: Iterable[str], conjunction: str = "and") -> str:
    *leading, last = [*items] or [""]
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def _format_power(exponent: int) -> str:
    return f"10{str(exponent).translate(_SUPERSCRIPTS)}"
