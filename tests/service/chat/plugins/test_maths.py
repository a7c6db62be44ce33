import asyncio
import builtins
import json
import random
from fractions import Fraction

import psutil
import pytest

from antiphon.chat.plugins.loading import load_plugins
from antiphon.chat.plugins.maths.algebra import solve
from antiphon.chat.plugins.maths.arithmetic import calculate, evaluate
from antiphon.chat.plugins.maths.expressions import MathsError, parse
from antiphon.chat.plugins.plugin import run_call
from antiphon.chat.types import ChatSpec, ToolCall


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1234 * 5678", "7006652"),
        ("0.1 + 0.2", "0.3"),
        ("2^3^2; -2^2; 2**-1", "512;-4;0.5"),
        ("15% of $200; 3 x 4", "30;12"),
        ("2^100", str(2**100)),
        ("1/3000", "0.000333333333333"),
        ("1,200,000 × 15% =", "180000"),
        ("7 % 4; 7 // 2; 5!; 2(3 + 4); 3²", "3;3;120;14;9"),
        ("math.sqrt(2)^2; cos(2pi); log(8, 2); max(1,200)", "2;1;3;200"),
        ("round(2.5); round(-1.005, 2); 1e-9", "3;-1.01;1e-9"),
        ("√9 + 2√(4); √2√2", "7;2"),
        ("1.0001^100000", "22015.4560485"),
    ],
)
def test_arithmetic_is_read_as_people_and_models_write_it(text, value):
    assert calculate(text) == value


def test_a_root_or_pi_is_not_taken_for_part_of_a_name():
    assert (solve("√x = 3"), solve("2πr = 4π")) == ("x = 9", "r = 2")


def test_moss_gets_two_decimals():
    assert calculate("2/3; 2^10; -0.001; 1.005", decimals=2) == "0.67;1024.00;0.00;1.01"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9^9^9^9", "more than 1000 digits"),
        ("1e999999999", "more than 1000 digits"),
        ("(10^9)!", "more than 1000 digits"),
        ("round(1, 10^9)", "more than 1000 digits"),
        ("exp(1000)", "too large"),
        ("1/0", "division by zero"),
        ("__import__('os')", "unexpected '_'"),
        ("open(1)", "no function open"),
        ("(1).real", "unexpected '.'"),
        ("(" * 400, "nested too deeply"),
        ("1+" * 600, "longer than"),
        ("", "no expression"),
    ],
)
@pytest.mark.parametrize("work_out", [calculate, solve])
def test_what_cannot_be_worked_out_is_refused_with_its_cause(work_out, text, cause):
    with pytest.raises(MathsError, match=cause):
        work_out(text)


def test_only_equations_have_complex_values():
    assert solve("x = sqrt(-1)") == "x = I (1.0*I)"
    with pytest.raises(MathsError, match="no real value"):
        calculate("sqrt(-1)")


def random_expression(rng, depth=0):
    """Its text, with only the brackets that it needs, its value and its precedence."""
    if depth > 3 or rng.random() < 0.2:
        digits = f"{rng.randint(1, 99)}.{rng.randint(0, 9)}"
        return digits, Fraction(digits), 3
    sign = rng.choice("+-*/^")
    rank = {"+": 0, "-": 0, "*": 1, "/": 1, "^": 2}[sign]
    left, a, left_rank = random_expression(rng, depth + 1)
    left = f"({left})" if left_rank < rank + (sign == "^") else left
    if sign == "^":
        return f"{left}^2", a * a, rank
    right, b, right_rank = random_expression(rng, depth + 1)
    right = f"({right})" if right_rank <= rank else right
    value = a / b if sign == "/" else {"+": a + b, "-": a - b, "*": a * b}[sign]
    return f"{left} {sign} {right}", value, rank


def test_any_rational_expression_has_its_exact_value():
    rng = random.Random(0)
    for _ in range(500):
        text, value, _ = random_expression(rng)
        assert [*map(evaluate, parse(text))] == [value], text


def test_any_text_gives_a_value_or_a_refusal_and_is_never_run(monkeypatch):
    rng, outcomes = random.Random(1), set()
    scraps = [*"0019()()+-*/^^%!.,;=e ", "99", "1e300", "sqrt(", "log(", "round(", "pi", "x", "٣"]
    with monkeypatch.context() as patched:
        for name in ("eval", "exec", "compile"):
            patched.delattr(builtins, name)
        for _ in range(10_000):
            try:
                outcomes.add(type(calculate("".join(rng.choices(scraps, k=rng.randint(1, 7))))))
            except MathsError:
                outcomes.add(MathsError)
    assert outcomes == {str, MathsError}


@pytest.mark.parametrize(
    ("text", "solution"),
    [
        ("2x + 3 = 11", "x = 4"),
        ("x^2 - 9", "x = -3 or x = 3"),
        ("x + y == 3, x - y == 1", "x = 2, y = 1"),
        ("3(t + 1) = 4", "t = 1/3 (0.3333333333)"),
        ("x^2 = -4", "x = -2*I (-2.0*I) or x = 2*I (2.0*I)"),
        ("x = x + 1", "No solution was found."),
        ("x^5 - x + 1 = 0", "x = -1.167303978"),
        ("2x + 3 = 7, x", "x = 2"),
        ("a*x + b = 0", "x = -b/a"),
        ("a*x + b = 0, b", "b = -a*x"),
        ("2^x = 8", "x = 3"),
        ("2(x + 1) = 2x + 2", "Always true."),
    ],
)
def test_equations_are_solved(text, solution):
    assert solve(text) == solution


def run(name, argument, seconds=60):
    plugins = load_plugins(ChatSpec(plugins=(name,), plugin_seconds=seconds)).plugins
    call = ToolCall("id", name, json.dumps({plugins[name].parameters[0]: argument}))
    return asyncio.run(run_call(call, plugins, seconds))


def test_each_plugin_works_in_a_process_with_limits():
    assert run("solve", "x^2 = 4").result == "x = -2 or x = 2"
    step = run("calculate", "9^9^9^9")
    assert (step.result, step.failed) == ("Error: a number would have more than 1000 digits", True)


def test_a_problem_that_takes_too_long_is_ended():
    step = run("solve", "(x + 1)^9000 = x^7", seconds=0.5)
    assert step.result == "Error: no result within 0.5 seconds"
    children = psutil.Process().children()
    assert not any(
        "antiphon.chat.plugins.maths" in child.cmdline()
        for child in children
        if child.status() != "zombie"
    )


@pytest.mark.slow
def test_a_problem_that_takes_too_much_memory_is_ended():
    assert "memory" in run("solve", "x^(10^9) + x = 3").result
